"""Evaluate the stable sets' formulas on torch tensors, with gradients, in double precision.

So the margin below the rate need only cover the last rounding.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from rnnstab.mending.tape import Backend
from rnnstab.networks import Tanh

if TYPE_CHECKING:
    from rnnstab.mending.replay import Replay


def backend(device: torch.device) -> Backend:
    return Backend(
        lambda value: torch.as_tensor(value, dtype=torch.float64, device=device),
        lambda activation, v: v.tanh() if activation == Tanh() else v.sigmoid(),
        lambda parts: torch.cat(list(parts)),
        _orthonormalize,
    )


def _orthonormalize(Z: Tensor, ridge: float) -> Tensor:
    gram = Z.T @ Z
    # A relative ridge, since training may take Z to any size.
    shift = ridge * gram.detach().diagonal().mean() + 1e-200
    gram = gram + shift * torch.eye(Z.shape[1], dtype=Z.dtype, device=Z.device)
    R = torch.linalg.cholesky_ex(gram, upper=True).L
    Q: Tensor = torch.linalg.solve_triangular(R, Z, upper=True, left=False)
    return Q


class Formula:
    """`function(backend, **tensors)`, rounded to the type of the first tensor. None is left out."""

    def __init__(self, function: Callable[..., Any], **examples: Tensor | None) -> None:
        self._function = function
        self._shapes = {name: t.shape for name, t in examples.items() if t is not None}

    def __call__(self, **named: Tensor | None) -> Tensor:
        tensors: list[Any] = [named[name] for name in self._shapes]
        # Tracers and function transforms cannot see into compiled code.
        watched = torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
        if watched or torch._C._get_tracing_state() or not tensors[0].is_cpu:
            return self.in_torch(*tensors)
        return _Replayed.apply(self, *tensors)  # type: ignore[no-any-return, no-untyped-call]

    def _positional(self, ops: Backend, *arguments: Any) -> Any:
        return self._function(ops, **dict(zip(self._shapes, arguments, strict=True)))

    def in_torch(self, *tensors: Tensor) -> Tensor:
        result: Tensor = self._positional(backend(tensors[0].device), *map(Tensor.double, tensors))
        return result.to(tensors[0].dtype)

    @cached_property
    def replay(self) -> "Replay":
        from rnnstab.mending.replay import Replay

        return Replay(self._positional, list(self._shapes.values()))


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, formula: Formula, *tensors: Tensor) -> Tensor:
        context.formula = formula
        context.save_for_backward(*tensors)
        result, context.values = formula.replay.forward([t.numpy() for t in tensors])
        return torch.from_numpy(result).to(tensors[0].dtype, copy=True)

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> Any:
        if torch.is_grad_enabled():  # a gradient that will itself be differentiated
            pull_back = torch.func.vjp(context.formula.in_torch, *context.saved_tensors)[1]
            return None, *pull_back(cotangent)
        found = context.formula.replay.backward(context.values, cotangent.numpy())
        pairs = zip(found, context.needs_input_grad[1:], strict=True)
        return None, *(torch.from_numpy(g).to(cotangent.dtype) if due else None for g, due in pairs)
