import numpy as np
import pytest


@pytest.fixture
def inputs():
    """Seven steps of two channels, large enough to reach clips and kinks."""
    return (2 * np.random.default_rng(0).standard_normal((7, 2))).astype(np.float32)


@pytest.fixture
def agrees():
    """Assert that a network's outputs over `inputs` are a runtime's."""

    def check(network, inputs, expected, tolerance=2e-5):
        outputs = network.output(network.run(inputs), inputs)
        expected = np.asarray(expected).reshape(-1, outputs.shape[1])
        assert np.abs(expected).max() > 1e-3
        np.testing.assert_allclose(outputs[-len(expected) :], expected, tolerance, tolerance)

    return check


@pytest.fixture
def nudged():
    """Give other values to every weight that a network has."""

    def change(network):
        layers = []
        for layer in network.layers:
            names = ("W", "U", "b", "candidate_bias", "projection", "peepholes")
            weights = {name: getattr(layer, name, None) for name in names}
            new = {name: 0.7 * array for name, array in weights.items() if array is not None}
            layers.append(layer.replace(**new))
        return layers[0] if len(layers) == 1 else network.replace(layers=layers)

    return change
