"""Eight doubles, or 16 floats, as one value in Numba code. LLVM maps them to vector registers.

Loops that LLVM vectorises by itself pay for alias checks and remainders, which dominate at the
sizes of most recurrent layers. Every function here can only be called from compiled code.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from rnnstab.running.lowering import SHORT_BYTES, VECTOR_BYTES


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, size: int) -> None:
        super().__init__(name=f"Lanes({element}, {size})")
        scalar = ir.FloatType() if element == types.float32 else ir.DoubleType()
        self.element, self.code = element, ir.VectorType(scalar, 8 * size // element.bitwidth)


class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, kind.code)


register_model(_Lanes)(_Model)


def _spread(builder: Any, value: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))


def _lanes_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _Lanes)), None)


def _define(function: Any, emit: Callable[..., Any], typer: Callable[..., Any]) -> None:
    """Give `function` the code of `emit`. A scalar goes to every lane, in the lanes' precision."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = signature.return_type
        vectors = (
            value
            if kind == lanes
            else _spread(builder, context.cast(builder, value, kind, lanes.element), lanes.code)
            for value, kind in zip(arguments, signature.args, strict=True)
        )
        return emit(builder, *vectors)

    type_callable(function)(lambda context: typer)
    if isinstance(function, type(operator.add)):
        for pair in ((_Lanes, _Lanes), (_Lanes, types.Float), (types.Float, _Lanes)):
            lower_builtin(function, *pair)(lower)
    else:
        lower_builtin(function, types.VarArg(types.Any))(lower)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    def typer(*kinds: Any) -> Any:
        return _lanes_among(*kinds)

    _, *parameters = inspect.signature(emit).parameters.values()
    typer.pysig = inspect.Signature(parameters)  # type: ignore[attr-defined]
    _define(emit, emit, typer)
    return emit


for _operator, _emit in (
    (operator.add, ir.IRBuilder.fadd),
    (operator.sub, ir.IRBuilder.fsub),
    (operator.mul, ir.IRBuilder.fmul),
    (operator.truediv, ir.IRBuilder.fdiv),
):
    _define(_operator, _emit, lambda a, b: _lanes_among(a, b))


def _bits(vector: Any) -> int:
    return 32 if vector.element == ir.FloatType() else 64


def _call(builder: Any, name: str, *arguments: Any) -> Any:
    vector = arguments[0].type
    kind = ir.FunctionType(vector, [vector] * len(arguments))
    name = f"llvm.{name}.v{vector.count}f{_bits(vector)}"
    return builder.call(get_or_insert_function(builder.module, kind, name), arguments)


def _on_bits(builder: Any, operation: Any, value: Any, single: int, double: int) -> Any:
    """An integer operation with the constant for the value's precision."""
    vector = value.type
    integers = ir.VectorType(ir.IntType(_bits(vector)), vector.count)
    constant = integers([single if _bits(vector) == 32 else double] * vector.count)
    return builder.bitcast(operation(builder.bitcast(value, integers), constant), vector)


@_lanewise
def spread_like(builder: Any, value: Any, like: Any) -> Any:
    return value


@_lanewise
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, "fmuladd", a, b, c)


@_lanewise
def copy_sign(builder: Any, magnitude: Any, sign: Any) -> Any:
    return _call(builder, "copysign", magnitude, sign)


@_lanewise
def if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """A NaN is not less than anything."""
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@_lanewise
def as_exponent(builder: Any, value: Any) -> Any:
    """The number whose sign and exponent fields are the lowest bits of `value`."""
    return _on_bits(builder, builder.shl, value, 23, 52)


@_lanewise
def binade(builder: Any, value: Any) -> Any:
    """The largest power of two that is at most the size of `value`."""
    return _on_bits(builder, builder.and_, value, 0xFF << 23, 0x7FF << 52)


def lanes_of(pointer: Any) -> Any:
    """The type that `pointer` loads. This and the next three are for writers of intrinsics."""
    return _Lanes(pointer.dtype, VECTOR_BYTES)


def load_at(builder: Any, lanes: Any, pointer: Any, index: Any) -> Any:
    return builder.load(_address(builder, lanes, pointer, index), align=4)


def store_at(builder: Any, lanes: Any, pointer: Any, index: Any, value: Any) -> None:
    builder.store(value, _address(builder, lanes, pointer, index), align=4)


def add_product(builder: Any, total: Any, vector: Any, scalar: Any) -> Any:
    return _call(builder, "fmuladd", vector, _spread(builder, scalar, vector.type), total)


def _address(builder: Any, lanes: Any, pointer: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), lanes.code.as_pointer())


def _pointer_to(typing: Any, array: Any) -> Any:
    """The array's data, to be indexed with no reference counts. The caller keeps it alive."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), emit


def _pointer_at(typing: Any, address: Any, like: Any) -> Any:
    """A pointer to items such as those of the array `like`. The caller keeps them alive."""
    pointer = types.CPointer(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(types.int64, like), emit


def _loader(size: int) -> Any:
    def load(typing: Any, pointer: Any, index: Any) -> Any:
        lanes = _Lanes(pointer.dtype, size)

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return load_at(builder, lanes, *arguments)

        return lanes(pointer, types.int64), emit

    return intrinsic(load)


def _store(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        store_at(builder, value, *arguments)

    return types.void(pointer, types.int64, value), emit


def _first_lane(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(arguments[0], ir.IntType(32)(0))

    return value.element(value), emit


def _item_size(typing: Any, pointer: Any) -> Any:
    """In bytes, as a constant to LLVM."""
    return types.int64(pointer), lambda *_: ir.IntType(64)(pointer.dtype.bitwidth // 8)


def _is_single(typing: Any, value: Any) -> Any:
    """1 or 0, as a constant to LLVM."""
    return types.int64(value), lambda *_: ir.IntType(64)(int(value.element == types.float32))


def _doubles(typing: Any, value: Any) -> Any:
    """A double in every lane."""
    lanes = _Lanes(types.float64, VECTOR_BYTES)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _spread(builder, arguments[0], lanes.code)

    return lanes(types.float64), emit


load, load_short = _loader(VECTOR_BYTES), _loader(SHORT_BYTES)
pointer_to, store, first_lane, spread = map(intrinsic, (_pointer_to, _store, _first_lane, _doubles))
item_size, is_single, pointer_at = map(intrinsic, (_item_size, _is_single, _pointer_at))
