"""What is said or written after a proof must be as true as the proof."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import rnnstab as rs


def export_with_external_data(path, weight):
    path.parent.mkdir()
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [5, 1, 1])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [5, 1, 1, 2])
    weights = {"W": np.ones((1, 2, 1), "f"), "R": weight * np.eye(2, dtype="f")[None]}
    node = helper.make_node("RNN", ["x", *weights], ["y"], hidden_size=2)
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    model = helper.make_model(helper.make_graph([node], "g", [x], [y], tensors))
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0)


def test_an_unchanged_model_takes_its_external_data_along(tmp_path):
    source, deployed = tmp_path / "new" / "a.onnx", tmp_path / "old" / "a.onnx"
    export_with_external_data(source, 0.5)
    export_with_external_data(deployed, 2.0)
    (mended,) = rs.stabilize_file(source, deployed, rate=0.99).values()
    assert not mended.changed
    assert rs.verify(rs.load(deployed), mended.verdict.proof).status == "stable"


def test_a_change_whose_square_underflows_is_written(tmp_path):
    rs.Lure([[0]], [[1e170]], [[2e-170]]).save(tmp_path / "a.npz")
    (mended,) = rs.stabilize_file(tmp_path / "a.npz", tmp_path / "b.npz", rate=0.99).values()
    assert mended.changed
    assert rs.verify(rs.load(tmp_path / "b.npz"), mended.verdict.proof).status == "stable"


def test_the_printed_scale_is_the_proved_one():
    scaled = rs.largest_scale(rs.Elman([[1.0]], activation="relu"), tol=1e-5)
    assert float(str(scaled).split()[2]) == scaled.scale < 1
