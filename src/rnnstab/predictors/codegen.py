"""What the compiled loops need from LLVM: plain loops, tuples passed by address, and lane sums.

Our loops are short and already work on vectors. Left alone, LLVM unrolls and vectorises them again
at each level of inlining. Without `reference` and `plain_loops`, the first compile takes twice as
long (19 s against 9 s), and a predictor of 2 neurons runs at 0.8 of its speed.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_getattr_generic, models, register_model

from rnnstab.running.lowering import LANES


class _Reference(types.Type):  # type: ignore[misc]
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(name=f"Reference({target.instance_class.__name__})")

    @property
    def key(self) -> Any:
        return self.target


class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Reference

    def generic_resolve(self, kind: Any, name: str) -> Any:
        return kind.target[kind.target.fields.index(name)]


def _read_field(context: Any, builder: Any, kind: Any, address: Any, name: str) -> Any:
    builder.function.attributes.add("optsize")
    return builder.load(cgutils.gep_inbounds(builder, address, 0, kind.target.fields.index(name)))


def _reference(typing: Any, value: Any) -> Any:
    """A named tuple's address, for code that counts no references. It lasts until that returns.

    A function that reads a field through it gets `plain_loops`.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _Reference(value)(value), emit


def _plain_loops(typing: Any) -> Any:
    """Have the calling function's loops compiled as they are written."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.function.attributes.add("optsize")
        return context.get_dummy_value()

    return types.void(), emit


def _total(typing: Any, lanes: Any) -> Any:
    """The sum of a vector's lanes, by halves."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,), count = arguments, LANES
        while count := count // 2:
            picks = ir.VectorType(ir.IntType(32), count)
            low, high = (picks(list(range(start, start + count))) for start in (0, count))
            value = builder.fadd(*(builder.shuffle_vector(value, value, at) for at in (low, high)))
        return builder.extract_element(value, ir.IntType(32)(0))

    return types.float64(lanes), emit


register_model(_Reference)(_Model)
infer_getattr(_Fields)
lower_getattr_generic(_Reference)(_read_field)
reference, plain_loops = intrinsic(_reference), intrinsic(_plain_loops)
total = intrinsic(_total)
