"""What a network is: cells, and stacks of them."""

from typing import TYPE_CHECKING

import lazy_loader

from rnnstab import arrays  # cells written outside the package take it from here
from rnnstab.networks.base import Network, Traits
from rnnstab.networks.readout import Dense, Readout
from rnnstab.program.activations import (
    ELU,
    Activation,
    CentredLogistic,
    FastSigmoid,
    FastTanh,
    HardSigmoid,
    HardTanh,
    LeakyReLU,
    Linear,
    Logistic,
    ReLU,
    SiLU,
    Softplus,
    Softsign,
    Tanh,
)

if TYPE_CHECKING:
    from rnnstab.networks.closed_loop import ClosedLoop
    from rnnstab.networks.controller import Controller
    from rnnstab.networks.delayed import NARMA, Pipelined, WilliamsZipser
    from rnnstab.networks.gated import GRU, LSTM
    from rnnstab.networks.general import Elman, Lure, RateRNN
    from rnnstab.networks.narx import NARX, Link
    from rnnstab.networks.stack import Stack
    from rnnstab.networks.stateless import Stateless
    from rnnstab.networks.traced import Traced
    from rnnstab.networks.wired import Wired
else:  # `verify` loads no cell but the one that it is given
    __getattr__, _, _ = lazy_loader.attach(
        __name__,
        submod_attrs={
            "closed_loop": ["ClosedLoop"],
            "controller": ["Controller"],
            "delayed": ["NARMA", "Pipelined", "WilliamsZipser"],
            "gated": ["GRU", "LSTM"],
            "general": ["Elman", "Lure", "RateRNN"],
            "narx": ["NARX", "Link"],
            "stack": ["Stack"],
            "stateless": ["Stateless"],
            "traced": ["Traced"],
            "wired": ["Wired"],
        },
    )

__all__ = [
    "ELU",
    "GRU",
    "LSTM",
    "NARMA",
    "NARX",
    "Activation",
    "CentredLogistic",
    "ClosedLoop",
    "Controller",
    "Dense",
    "Elman",
    "FastSigmoid",
    "FastTanh",
    "HardSigmoid",
    "HardTanh",
    "LeakyReLU",
    "Linear",
    "Link",
    "Logistic",
    "Lure",
    "Network",
    "Pipelined",
    "RateRNN",
    "ReLU",
    "Readout",
    "SiLU",
    "Softplus",
    "Softsign",
    "Stack",
    "Stateless",
    "Tanh",
    "Traced",
    "Traits",
    "WilliamsZipser",
    "Wired",
    "arrays",
]
