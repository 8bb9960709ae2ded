"""The forward and backward pass of a stock torch layer on one long record, compiled by JAX.

Torch steps an RNN or GRU one operation at a time, which would make the identification table take
hours. Only training uses this; every reported error comes from the torch module itself.
"""

import os

# One thread, and the whole loop in one compiled function.
os.environ["XLA_FLAGS"] = (
    "--xla_cpu_multi_thread_eigen=false "
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"
)

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.nn import sigmoid


def elman(state, drive, loop):
    return jnp.tanh(drive + loop), state[1]


def gru(state, drive, loop):
    drive, loop = drive.reshape(3, -1), loop.reshape(3, -1)
    r, z = sigmoid(drive[:2] + loop[:2])
    return z * state[0] + (1 - z) * jnp.tanh(drive[2] + r * loop[2]), state[1]


def lstm(state, drive, loop):
    i, f, g, o = (drive + loop).reshape(4, -1)
    c = sigmoid(f) * state[1] + sigmoid(i) * jnp.tanh(g)
    return sigmoid(o) * jnp.tanh(c), c


def _run(W, b, drives):
    cell = {1: elman, 3: gru, 4: lstm}[len(W) // W.shape[1]]

    def step(state, drive):
        state = cell(state, drive, W @ state[0] + b)
        return state, state[0]

    return jax.lax.scan(step, (jnp.zeros(W.shape[1]),) * 2, drives)[1]


_forward = jax.jit(lambda *arguments: jax.vjp(_run, *arguments))
_backward = jax.jit(lambda pull_back, cotangent: pull_back(cotangent))


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(context, *tensors):
        states, context.pull_back = _forward(*(tensor.numpy() for tensor in tensors))
        return torch.from_numpy(np.array(states))

    @staticmethod
    def backward(context, cotangent):
        found = _backward(context.pull_back, cotangent.numpy())
        return tuple(torch.from_numpy(np.array(gradient)) for gradient in found)


def hidden_states(rnn, inputs):
    """`rnn(inputs)[0]`, for one layer and inputs of shape (T, channels)."""
    with torch.nn.utils.parametrize.cached():
        drives = inputs @ rnn.weight_ih_l0.T + rnn.bias_ih_l0
        return _Run.apply(rnn.weight_hh_l0, rnn.bias_hh_l0, drives)
