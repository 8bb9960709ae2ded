"""The two forms that the chapter's conditions are stated in."""

import numpy as np
from numpy.typing import ArrayLike

from rnnstab import arguments
from rnnstab.arrays import dense
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.networks import NARMA, Elman, Lure, Network, Pipelined, RateRNN, WilliamsZipser


def is_fully_connected(net: Network) -> bool:
    """Whether `net` is `y(k) = φ(Σ W_d y(k-d) + c)`, or a pipeline of such modules."""
    plain = isinstance(net, Elman) and bool(np.all(net.leak == 1))
    return plain or isinstance(net, NARMA | WilliamsZipser | Pipelined)


def feedback_by_delay(net: Network) -> Array:
    """The matrices W_d, of shape (delays, neurons, neurons). A pipeline has its modules' one."""
    weights: Array
    match arguments.small_network(net):
        case NARMA(feedback=feedback):
            weights = feedback[:, None, None]
        case WilliamsZipser(W_by_delay=matrices):
            weights = matrices
        case Pipelined(W=W):
            weights = W[None, :, -len(W) :]
        case Elman(W=W) if is_fully_connected(net):
            weights = dense(W)[None]
        case _:
            raise InputError(
                "This condition is for NARMA, WilliamsZipser, Pipelined and Elman networks with no "
                f"leak, not for {net!r}; try general_bound or rnnstab.certify."
            )
    return weights


def general_form(net: Network, input: ArrayLike | None = None) -> Lure:
    """`net` under a constant input, exactly, as `x' = A x + B φ(W x + s)` (eq. 7.40).

    The states are the same, except that a NARMA perceptron's input taps are left out, and that a
    rate network's state is measured from its constant drive `U input + b`.
    """
    u = arguments.one_input(arguments.small_network(net), input)
    if isinstance(net, Lure):
        return Lure(net.A, net.B, net.W, net.s + net.U @ u, activation=net.activation)
    if isinstance(net, Elman | RateRNN):
        leak, W = np.full(net.state_size, net.leak), dense(net.W)
        outer, inner = (np.eye(len(W)), W) if isinstance(net, Elman) else (W, np.eye(len(W)))
        B = leak[:, None] * outer
        return Lure(np.diag(1 - leak), B, inner, net.b + net.U @ u, activation=net.activation)
    if isinstance(net, NARMA):
        drive = net.bias + net.feedforward.sum() * u.sum()
    elif isinstance(net, WilliamsZipser):
        drive = net.b + net.U @ u
    else:
        raise InputError(f"{net!r} is not of the form of eq. 7.40; use rnnstab.certify.")
    W = np.hstack(list(feedback_by_delay(net)))
    neurons, size = W.shape
    return Lure(np.eye(size, k=-neurons), np.eye(size, neurons), W, drive, None, net.activation)
