import numpy as np
import pytest
from zoo import KINDS, network

import rnnstab as rs
from rnnstab.dynamics import sweep

KNOB = rs.Elman([[2.0]], [[0.1, 1.0]])
FOLD = np.sqrt(2) - np.arctanh(np.sqrt(0.5))


def same(a, b):
    assert a.statuses.tolist() == b.statuses.tolist()
    for one, other in zip(a, b, strict=True):
        np.testing.assert_array_equal(one.points.states, other.points.states)
        np.testing.assert_array_equal(one.points.eigenvalues, other.points.eigenvalues)
        assert (one.verdict.rate, one.points.proof) == (other.verdict.rate, other.points.proof)


def test_the_logistic_neuron_splits_at_slope_four():
    result = rs.sweep(rs.NARMA([1.0], bias=-0.5), "slope", [1, 3.9, 4.1, 8], jobs=1)
    assert result.counts.tolist() == [1, 1, 3, 3]
    assert result.statuses.tolist() == ["stable", "stable", "unstable", "unstable"]
    assert result.bifurcations == [(3.9, 4.1)]
    for station in result:
        assert rs.verify(station.points.network, station.verdict.proof).status == station.status


def test_a_knob_is_bistable_between_its_folds():
    values = np.array([0.54, -0.54, 0.53, -0.53, 0])
    result = rs.sweep(KNOB, "input", values, channel=1, jobs=1)
    np.testing.assert_array_equal(result.values, values)
    np.testing.assert_array_equal(result.counts, np.where(np.abs(values) < FOLD, 3, 1))


def test_verdicts_may_be_for_a_range_of_the_other_inputs():
    result = rs.sweep(KNOB, "input", [0.6, 3], channel=1, input_range=(-1, 1), jobs=1)
    assert result.counts.tolist() == [1, 1]
    assert result.statuses.tolist() == ["unstable", "stable"]
    assert result[1].verdict.box == rs.Box([-1, 3], [1, 3])


def test_neighbours_top_up_a_poor_search():
    net = network("elman", units=8, scale=0.3)
    net = net.replace(W=net.W + np.diag([3.0] * 3 + [0] * 5), b=0.2 * net.b)
    whole = rs.fixed_points(net)
    part = sweep.replace(
        whole, **{k: getattr(whole, k)[:1] for k in ("states", "radii", "continua")}
    )
    mended = sweep.extended(part, whole.states + 0.01, 0)
    np.testing.assert_allclose(mended.states, whole.states, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_scale_multiplies_just_the_recurrent_weights(kind):
    scaled, made = network(kind).with_scale(0.5), network(kind, scale=0.5)
    x = np.random.default_rng(0).uniform(-1, 1, made.state_size)
    np.testing.assert_allclose(scaled.step(x, 0.3), made.step(x, 0.3), atol=1e-14)


def test_slope_reaches_every_layer():
    first, second = (rs.Elman([[w]], [1.0]) for w in (0.5, -0.3))
    h = np.tanh(3 * (0.5 * 0.2 + 0.1))
    stepped = rs.Stack([first, second]).with_slope(3).step([0.2, 0.4], 0.1)
    np.testing.assert_allclose(stepped, [h, np.tanh(3 * (h - 0.3 * 0.4))])


def test_a_failing_value_loses_no_other(monkeypatch, tmp_path):
    search = sweep._search
    monkeypatch.setattr(sweep, "_search", lambda task: search(task) if task.value else 1 / 0)
    result = rs.sweep(KNOB, "scale", [0.2, 0, 1], jobs=1)
    assert result.statuses.tolist() == ["stable", "failed", "unstable"]
    assert isinstance(result[1].error, ZeroDivisionError)
    rs.write_csv(result, tmp_path / "sweep.csv")
    assert "0.0,failed," in (tmp_path / "sweep.csv").read_text()


@pytest.fixture(scope="module")
def job():
    arguments = network("elman", seed=2, units=12), "scale", [0.2, 0.5, 3.0, 4.0]
    return arguments, rs.sweep(*arguments, starts=32, time_limit=60, jobs=1)


def test_the_worker_count_does_not_matter(job):
    arguments, alone = job
    assert set(alone.statuses) == {"stable", "unstable"}
    same(alone, rs.sweep(*arguments, starts=32, time_limit=60, jobs=2))


def test_a_dask_cluster_gives_the_local_result(job, tmp_path):
    from distributed import LocalCluster

    arguments, local = job
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path,
        ) as cluster,
    ):
        address = cluster.scheduler_address
        remote = rs.sweep(*arguments, starts=32, time_limit=60, scheduler=address)
        assert cluster.scheduler.n_tasks >= 8
        assert len(cluster.scheduler.workers) == 2
    same(local, remote)


@pytest.mark.parametrize(
    ("net", "arguments", "message"),
    [
        (KNOB, {"parameter": "gain"}, "Choose from"),
        (KNOB, {"parameter": "input"}, "which input"),
        (KNOB, {"parameter": "input", "channel": 2}, "0 to 1"),
        (KNOB, {"channel": 0}, "sweep of the input"),
        (KNOB, {"values": []}, "1 to"),
        (KNOB, {"values": [np.nan]}, "NaN"),
        (KNOB, {"parameter": "slope", "values": [0, 1]}, "positive"),
        (KNOB, {"input": [2, 0], "input_range": (-1, 1)}, "outside"),
        (rs.Elman([[1.0]]), {"parameter": "input"}, "no input"),
        (network("relu"), {"parameter": "slope"}, "no slope"),
        (network("leaky"), {"parameter": "slope"}, "each unit"),
    ],
)
def test_bad_input(net, arguments, message):
    with pytest.raises(rs.InputError, match=message):
        rs.sweep(net, **{"parameter": "scale", "values": [1, 2]} | arguments)
