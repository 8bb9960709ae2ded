"""What a network is: activations and cells."""

from rnnstab import arrays as arrays  # cells written outside the package take it from here
from rnnstab.networks.base import Network
from rnnstab.networks.delayed import NARMA, Pipelined, WilliamsZipser
from rnnstab.networks.gated import GRU, LSTM
from rnnstab.networks.general import Elman, Lure, RateRNN
from rnnstab.networks.narx import NARX, Link
from rnnstab.networks.readout import Dense, Readout
from rnnstab.networks.stack import Stack
from rnnstab.program.activations import (
    ELU,
    Activation,
    CentredLogistic,
    HardSigmoid,
    HardTanh,
    LeakyReLU,
    Linear,
    Logistic,
    ReLU,
    Softplus,
    Softsign,
    Tanh,
)

__all__ = [
    "ELU",
    "GRU",
    "LSTM",
    "NARMA",
    "NARX",
    "Activation",
    "CentredLogistic",
    "Dense",
    "Elman",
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
    "Softplus",
    "Softsign",
    "Stack",
    "Tanh",
    "WilliamsZipser",
]

# What a saved network may be made of, by name.
CLASSES: dict[str, type] = {name: globals()[name] for name in __all__}
