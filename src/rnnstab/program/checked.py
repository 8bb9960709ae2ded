"""Check a program that comes from a file or a caller, and make its arrays read-only."""

from typing import Any

import numpy as np

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.program.activations import as_activation
from rnnstab.program.interpreter import Rules, interpret
from rnnstab.program.operations import Activate, Affine, Blend, Operation, Program, Value

MAX_OPERATIONS = 100_000
MAX_WIDTH = 4 * arrays.MAX_STATES


def checked(program: Any) -> Program:
    _require(type(program) is Program and isinstance(program.operations, tuple))
    _require(all(isinstance(op, Operation) for op in program.operations))
    if len(program.operations) > MAX_OPERATIONS:
        raise InputError(f"The program is past the limit of {MAX_OPERATIONS:,} operations.")
    rules, sizes = _Sizes(), (_size(program.state_size, 0), _size(program.input_size, 0))
    registers = interpret(program, rules, *sizes)
    outputs = tuple(_fitting(output, registers) for output in program.outputs)
    return Program(*sizes, tuple(rules.operations), outputs)


class _Sizes(Rules[int]):
    def __init__(self) -> None:
        self.operations: list[Operation] = []

    def affine(self, operation: Affine, registers: list[int]) -> int:
        size, terms = _size(operation.size), []
        for matrix, value in operation.terms:
            if np.ndim(matrix) == 1:
                terms.append(
                    (arrays.vector(matrix, "A weight", size), _fitting(value, registers, size))
                )
            else:
                columns = len(_fitting(value, registers))
                terms.append((arrays.matrix(matrix, "A weight", size, columns), value))
        _require(terms or operation.bias is not None)
        bias = None if operation.bias is None else arrays.vector(operation.bias, "A bias", size)
        return self._keep(Affine(size, tuple(terms), bias))

    def activate(self, operation: Activate, registers: list[int]) -> int:
        argument = _fitting(operation.argument, registers, _size(operation.size))
        activation = as_activation(operation.activation, operation.size)
        return self._keep(Activate(operation.size, activation, argument))

    def blend(self, operation: Blend, registers: list[int]) -> int:
        for value in (operation.gate, operation.a, *operation.operands):
            _fitting(value, registers, _size(operation.size))
        return self._keep(operation)

    def _keep(self, operation: Operation) -> int:
        self.operations.append(operation)
        return operation.size


def _size(size: Any, least: int = 1) -> int:
    _require(type(size) is int and least <= size <= MAX_WIDTH)
    return int(size)


def _fitting(value: Value, registers: list[int], size: int | None = None) -> Value:
    _require(type(value) is Value and _size(value.register, 0) < len(registers))
    _require(_size(value.start, 0) < _size(value.stop) <= registers[value.register])
    _require(size in (None, len(value)))
    return value


def _require(condition: object) -> None:
    if not condition:
        raise InputError("The program's operations do not fit each other.")
