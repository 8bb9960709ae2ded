"""Eight doubles as one value in Numba code. LLVM maps them to the processor's vector registers.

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

from rnnstab.running.lowering import LANES

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(64), LANES)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _DOUBLES)


register_model(_Lanes)(_Model)
_lanes = _Lanes()


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _DOUBLES:
        return value
    first = builder.insert_element(_DOUBLES(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _define(function: Any, emit: Callable[..., Any], typer: Callable[..., Any]) -> None:
    """Give `function` the code of `emit`. A float argument goes to every lane."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *(_spread(builder, argument) for argument in arguments))

    type_callable(function)(lambda context: typer)
    if isinstance(function, type(operator.add)):
        for pair in ((_lanes, _lanes), (_lanes, types.float64), (types.float64, _lanes)):
            lower_builtin(function, *pair)(lower)
    else:
        lower_builtin(function, types.VarArg(types.Any))(lower)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    def typer(*kinds: Any) -> Any:
        return _lanes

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
    _define(_operator, _emit, lambda a, b: _lanes if _lanes in (a, b) else None)


def _call(builder: Any, name: str, *arguments: Any) -> Any:
    kind = ir.FunctionType(_DOUBLES, [_DOUBLES] * len(arguments))
    function = get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, arguments)


@_lanewise
def spread(builder: Any, value: Any) -> Any:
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
    """The double whose sign and exponent fields are the lowest twelve bits of `value`."""
    shifted = builder.shl(builder.bitcast(value, _INTEGERS), _INTEGERS([52] * LANES))
    return builder.bitcast(shifted, _DOUBLES)


def _address(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), _DOUBLES.as_pointer())


def _pointer_to(typing: Any, array: Any) -> Any:
    """The array's data, to be indexed with no reference counts. The caller keeps it alive."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), emit


def _load(typing: Any, pointer: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(builder, *arguments), align=8)

    return _lanes(pointer, types.int64), emit


def _store(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(builder, *arguments[:2]), align=8)

    return types.void(pointer, types.int64, _lanes), emit


def _first_lane(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(arguments[0], ir.IntType(32)(0))

    return types.float64(_lanes), emit


pointer_to, load, store, first_lane = map(intrinsic, (_pointer_to, _load, _store, _first_lane))
