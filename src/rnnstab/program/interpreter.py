"""The one walk over a program. Every reading of it is a table of `Rules`."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar, assert_never

from rnnstab.program.operations import Activate, Affine, Blend, Operation, Program

T = TypeVar("T")


class Rules(ABC, Generic[T]):
    """What each operation gives, from what the registers before it hold."""

    @abstractmethod
    def affine(self, operation: Affine, registers: list[T]) -> T: ...

    @abstractmethod
    def activate(self, operation: Activate, registers: list[T]) -> T: ...

    @abstractmethod
    def blend(self, operation: Blend, registers: list[T]) -> T: ...

    def apply(self, operation: Operation, registers: list[T]) -> T:
        if isinstance(operation, Affine):
            return self.affine(operation, registers)
        if isinstance(operation, Activate):
            return self.activate(operation, registers)
        if isinstance(operation, Blend):
            return self.blend(operation, registers)
        assert_never(operation)


def interpret(program: Program, rules: Rules[T], x: T, u: T) -> list[T]:
    """Every register, from those of the state and the input."""
    registers = [x, u]
    for operation in program.operations:
        registers.append(rules.apply(operation, registers))
    return registers


def interpret_outputs(program: Program, rules: Rules[T | None], x: T, u: T) -> list[T | None]:
    """The registers that the outputs read. Each other is let go after its last use."""
    registers: list[T | None] = [x, u]
    for operation, spent in zip(program.operations, program.spent, strict=True):
        registers.append(rules.apply(operation, registers))
        for register in spent:
            registers[register] = None
    return registers
