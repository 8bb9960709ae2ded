"""What the compiled loops need from LLVM: plain loops, tuples passed by address, and lane moves.

Our loops are short and already work on vectors. Left alone, LLVM unrolls and vectorises them again
at each level of inlining, which triples the time to compile and halves a small predictor's speed.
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


def _shifted_in(typing: Any, lanes: Any, value: Any, low: Any, high: Any) -> Any:
    """Lane `low` takes `value`, and each later one below `high` takes its predecessor's."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        old, *scalars = arguments
        picks, numbers = ir.VectorType(ir.IntType(32), LANES), list(range(LANES))

        def everywhere(scalar: Any) -> Any:
            blank = ir.VectorType(scalar.type, LANES)(ir.Undefined)
            first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, picks(None))

        value, low, high = map(everywhere, scalars)
        lane, moved = low.type(numbers), builder.shuffle_vector(old, old, picks([0, *numbers[:-1]]))
        inside = builder.and_(
            builder.icmp_signed(">", lane, low), builder.icmp_signed("<", lane, high)
        )
        kept = builder.select(inside, moved, old)
        return builder.select(builder.icmp_signed("==", lane, low), value, kept)

    return lanes(lanes, types.float64, types.int64, types.int64), emit


register_model(_Reference)(_Model)
infer_getattr(_Fields)
lower_getattr_generic(_Reference)(_read_field)
reference, plain_loops = intrinsic(_reference), intrinsic(_plain_loops)
total, shifted_in = intrinsic(_total), intrinsic(_shifted_in)
