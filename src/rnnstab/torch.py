"""Keep a stock `nn.RNN`, `nn.GRU` or `nn.LSTM` stable while it trains."""

from __future__ import annotations

import copy
from typing import Any, TypeVar

import numpy as np

try:
    import torch
except ImportError as error:
    raise ImportError("rnnstab.torch needs PyTorch: pip install 'rnnstab[torch]'") from error
from torch import nn
from torch.nn.utils import parametrize

from rnnstab import arguments, arrays
from rnnstab.errors import InputError
from rnnstab.mending.parametrisations import inner_rate
from rnnstab.mending.torch_constraints import Constraint, layers, plan, refuse_coarse
from rnnstab.networks import Elman

__all__ = ["constrain", "release"]

M = TypeVar("M", bound=nn.Module)


def constrain(module: M, *, rate: float = 0.99, input_range: Any = (-1, 1)) -> M:
    """Make `module` contract at `rate` on `input_range`, whatever its parameters become.

    It is changed in place, to the nearest such weights, and returned. Each layer gains a small
    parameter, so make the optimiser afterwards. `release` leaves a plain module again.
    An `nn.RNN` is then stable for all inputs. With dropout, the claim is about `module.eval()`.
    """
    rate = arguments.rate(rate)
    rnn = _checked(module)
    same_inputs = Elman([[0.0]], np.zeros((1, rnn.input_size)))
    box = arguments.input_box(same_inputs, None, input_range).interval
    # Everything that can fail or take long comes before the first change to the module.
    plans = [(layer, plan(layer, inner_rate(rate))) for layer in layers(rnn, box)]
    for layer, steps in plans:
        for name, start, constraint in steps:
            weight = layer[name]
            if start is not None:
                with torch.no_grad():
                    weight.copy_(torch.tensor(start))
            if constraint is not None:
                constraint.to(weight).requires_grad_(weight.requires_grad)
                parametrize.register_parametrization(rnn, name + layer.suffix, constraint)
                chain: Any = rnn.parametrizations[name + layer.suffix]  # type: ignore[index]
                chain.register_load_state_dict_pre_hook(_migrate)
    # The class is this module's own, and goes when its last parametrisation does.
    type(rnn)._update_flat_weights = _evaluate_once  # type: ignore[method-assign, assignment]
    type(rnn).__deepcopy__ = _deep_copy  # type: ignore[attr-defined]
    return module


def release(module: M) -> M:
    """Remove the constraints in `module` and its children, keeping the present stable weights."""
    for child in list(module.modules()):
        for name, chain in list(getattr(child, "parametrizations", {}).items()):
            if isinstance(chain[0], Constraint):
                parametrize.remove_parametrizations(child, name)
        if isinstance(child, nn.RNNBase):
            child._init_flat_weights()
    return module


def _checked(module: nn.Module) -> nn.RNNBase:
    if not isinstance(module, nn.RNN | nn.GRU | nn.LSTM):
        raise InputError(
            f"constrain takes an nn.RNN, nn.GRU or nn.LSTM, not a {type(module).__name__}. "
            "Pass the recurrent layer itself, as in constrain(model.rnn)."
        )
    if parametrize.is_parametrized(module):
        raise InputError("This module is already parametrised. Call release(module) first.")
    for name in module._flat_weights_names:
        weight = getattr(module, name)
        if not isinstance(weight, nn.Parameter):
            raise InputError(f"{name} is not a plain parameter. Remove its pruning or norm first.")
        refuse_coarse(weight)
        arrays.numbers(weight, name)
    return module


def _migrate(chain: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    chain[0].migrate(state, prefix)


def _evaluate_once(rnn: nn.RNNBase) -> None:
    """Torch's own version evaluates each parametrisation up to four times in a forward pass."""
    if torch._C._get_tracing_state() is not None:
        return rnn._init_flat_weights()
    with parametrize.cached():
        return rnn._init_flat_weights()


def _deep_copy(rnn: nn.RNNBase, memo: dict[int, Any]) -> nn.RNNBase:
    """Torch cannot copy the last pass's weights, and would tie both modules to one class."""
    kind = type(rnn)
    members = dict(vars(kind))
    replica: nn.RNNBase = object.__new__(type(kind.__name__, kind.__bases__, members))
    memo[id(rnn)] = replica
    for name in rnn.parametrizations:  # type: ignore[union-attr]
        delattr(type(replica), name)  # each property caches under its first module's identity
        parametrize._inject_property(replica, name)
    state: dict[str, Any] = vars(rnn) | {"_flat_weights": [], "_flat_weight_refs": []}
    vars(replica).update(copy.deepcopy(state, memo))
    replica._init_flat_weights()
    return replica
