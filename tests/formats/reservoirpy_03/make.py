"""Write the pickles in this folder. It needs reservoirpy 0.3, which cannot be installed beside 0.4.

Each holds a model, some inputs, and the outputs that reservoirpy gave for them from reset.
"""

from pathlib import Path

import joblib
import numpy as np
import reservoirpy
import scipy.sparse
from reservoirpy.nodes import ESN, Input, IPReservoir, Reservoir, Ridge

rng = np.random.default_rng(0)
inputs = rng.standard_normal((9, 2))


def reservoir(width=2, kind=Reservoir, **settings):
    W = scipy.sparse.csr_matrix(rng.normal(0, 0.3, (4, 4)))
    shapes = {"Win": (4, width), "Wfb": (4, 1), "bias": (4, 1)}
    return kind(
        W=W, **{key: rng.normal(0, 0.5, shape) for key, shape in shapes.items()}, **settings
    )


def fed_back(**settings):
    readout = Ridge(ridge=0.1)
    return (reservoir(**settings) << readout) >> readout


def branched():
    source, first, second, readout = Input(), reservoir(), reservoir(6, lr=0.5), Ridge(ridge=0.1)
    return ([source >> first, source] >> second >> readout) & (source >> readout)


MODELS = {
    "chain": lambda: reservoir(lr=rng.uniform(0.2, 1, 4)) >> reservoir(4) >> Ridge(ridge=0.1),
    "external": lambda: reservoir(equation="external", lr=0.3) >> Ridge(ridge=0.1),
    "branched": branched,
    "feedback": lambda: fed_back(lr=0.6, activation="relu", fb_activation="sigmoid"),
    "esn": lambda: ESN(reservoir=reservoir(), readout=Ridge(ridge=0.1), feedback=True),
    "noisy": lambda: reservoir(noise_rc=0.1) >> Ridge(ridge=0.1),
    "plastic": lambda: reservoir(kind=IPReservoir) >> Ridge(ridge=0.1),
}

if __name__ == "__main__":
    assert reservoirpy.__version__.startswith("0.3")
    reservoirpy.verbosity(0)
    for name, make in MODELS.items():
        model = make().fit(inputs, 1 + inputs[:, :1] ** 2)
        for node in model.nodes:
            node.reset()
            node._initializer = None  # it holds pages of the library's help
            if "internal_state" in node.params:
                node.internal_state = node.zero_state()
        content = {"model": model, "inputs": inputs, "outputs": model.run(inputs)}
        joblib.dump(content, Path(__file__).with_name(f"{name}.joblib"), compress=3)
