"""Files written as their own libraries write them, where those are too heavy to test with."""

import io
import json
import zipfile

import msgpack
import numpy as np
import torch


def stable_baselines(path, policy, **settings):
    """As `save_to_zip_file` does."""
    torch.save(policy.state_dict(), weights := io.BytesIO())
    settings["policy_class"] = {"__module__": "sb3_contrib.common.recurrent.policies"}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", json.dumps(settings))
        archive.writestr("policy.pth", weights.getvalue())


def flax(path, tree):
    """As `flax.serialization.to_bytes` does."""

    def packed(array):
        fields = msgpack.packb((array.shape, array.dtype.name, array.tobytes("C")))
        return msgpack.ExtType(1 if isinstance(array, np.ndarray) else 3, fields)

    path.write_bytes(msgpack.packb(tree, default=packed, strict_types=True))


def rnnoise_layers(units, codes=(0, 2, 0, 2, 1, 1)):
    """Each layer's activation, and its whole-numbered weights in the shapes that Keras has."""
    front, vad, noise, denoise = units
    rng = np.random.default_rng(0)
    grus = [(front, vad), (front + vad + 42, noise), (vad + noise + 42, denoise)]
    shapes = [[(42, front), (front,)], *([(m, 3 * n), (n, 3 * n), (3 * n,)] for m, n in grus)]
    shapes += [[(denoise, 22), (22,)], [(vad, 1), (1,)]]
    weights = [[rng.integers(-128, 128, shape) for shape in layer] for layer in shapes]
    return list(zip(codes, weights, strict=True))


def rnnoise(path, layers):
    """As RNNoise's `dump_rnn.py` does."""
    lines = ["rnnoise-nu model file version 1"]
    for code, weights in layers:
        inputs, rows = weights[0].shape
        lines.append(f"{inputs} {rows // 3 if len(weights) > 2 else rows} {code}")
        lines += [" ".join(map(str, array.ravel())) for array in weights]
    path.write_text("\n".join(lines) + "\n")
