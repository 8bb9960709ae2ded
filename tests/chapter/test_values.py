"""The chapter's worked examples. values.json holds 30-digit results, rounded to doubles."""

import json
import math
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import rnnstab as rs
from rnnstab import chapter
from rnnstab.predict import PRNNPredictor

CASES = json.loads(Path(__file__).with_name("values.json").read_text())
LOGISTIC = rs.Logistic()


def case(name):
    return CASES[name]["inputs"], CASES[name]["expected"]


def close(actual, expected, tol=1e-12):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tol)


def equilibria(net):
    states = rs.fixed_points(net).states
    return states[np.argsort(states[:, 0])]


def test_square_root_iteration():
    _, expected = case("sqrt_iteration")
    run = rs.iterate(lambda x: math.sqrt(2 * x + 3), 4)
    close(run.value, expected["fixed_point"])
    close(run.iterates[1:12], expected["iterates"])
    close(run.rate, expected["rate"], 1e-6)
    assert run.steps_to(1e-5) == expected["steps_to_tol"]
    assert run.steps_to(1e-4) == expected["steps_to_1e_4"]


@pytest.mark.parametrize("x0", ["-10", "10"])
def test_logistic_tables(x0):
    _, expected = case("logistic_fixed_point")
    run = rs.iterate(LOGISTIC, float(x0), tol=1e-17)
    close(run.value, expected["fixed_point"])
    close(chapter.asymptotic_rate(rs.NARMA([1.0])), expected["rate"])
    close(run.errors[24], expected["error_after_24"][x0], 3e-16)
    assert LOGISTIC.slope_bound == expected["lipschitz"]
    assert run.steps_to(1e-14) == expected["steps_to_1e_14"][x0]
    close(run.iterates[1:8], case("table_7_1")[1][x0])
    errors, table = run.errors[1:8], case("table_7_2")[1][x0]
    close(errors, table["errors"])
    close(errors[1:] / errors[:-1], table["ratios"])


def test_a_posteriori_bound_needs_the_global_slope():
    _, expected = case("a_posteriori_bound")
    run = rs.iterate(LOGISTIC, -10, lipschitz=0.25)
    close(run.errors[2], expected["true_error"])
    close(run.a_posteriori_bounds[2], expected["bound_with_lipschitz"])
    with pytest.raises(rs.InputError, match="not the slope at the fixed point"):
        rs.iterate(LOGISTIC, -10, lipschitz=run.rate)


def test_an_interval_must_hold_the_fixed_point():
    _, expected = case("self_map_condition")
    test = chapter.contracts(LOGISTIC, 2, 3)
    close(test.image, expected["image"])
    assert not test.holds
    ends = [rs.iterate(lambda x, sign=sign: sign * LOGISTIC(x), 0).value for sign in (-1, 1)]
    close(ends, expected["eq_7_6_fails_on"])


@pytest.mark.parametrize(("slope", "expected"), case("logistic_slope_sweep")[1].items())
def test_logistic_of_each_slope(slope, expected):
    net = rs.NARMA([float(slope)])
    close(equilibria(net), [[expected["fixed_point"]]])
    close(chapter.asymptotic_rate(net), expected["rate"])


def test_steep_odd_sigmoids_have_three_fixed_points():
    centred = rs.NARMA([1.0], activation=rs.CentredLogistic(8))
    close(equilibria(centred)[:, 0], case("centred_logistic_beta_8")[1]["fixed_points"])
    net, (_, expected) = rs.NARMA([1.0], activation=rs.Tanh(1.2)), case("tanh_beta_1_2")
    close(equilibria(net)[:, 0], expected["fixed_points"])
    close([chapter.asymptotic_rate(net, state=x) for x in equilibria(net)], expected["multipliers"])


def test_marginal_tanh():
    _, expected = case("tanh_marginal")
    x = rs.NARMA([1.0], activation="tanh").run(10_001, 10)[:, 0]
    envelope = chapter.marginal_tanh_envelope(10, 10_000)
    for step, value in expected["iterate"].items():
        close(x[int(step) - 1], value)
        close(envelope[int(step) - 1], expected["envelope"][step])
    close(x[9_999] / x[9_998], expected["ratio_at_10000"])


@pytest.mark.parametrize("x0", ["-10", "10"])
def test_table_7_3(x0):
    printed = rs.Lure([[0.0]], [[1.0]], [[0.25]], [-0.5], activation="logistic")
    actual = rs.Lure([[0.0]], [[0.8]], [[0.5]], [math.log(1.25)], activation="logistic")
    for net, name in ((printed, "eq_7_28_as_printed"), (actual, "table_7_3_actual_map")):
        _, expected = case(name)
        run = rs.iterate(net.step, [float(x0)], tol=1e-17)
        close(run.value, expected["fixed_point"])
        close(run.iterates[1:7, 0], expected["iterates"][x0])
        close(chapter.asymptotic_rate(net), expected["rate"])
    close(chapter.general_bound(actual).value, expected["lipschitz"])
    assert run.steps_to(1e-14) == expected["steps_to_1e_14"][x0]


@pytest.mark.parametrize(("slope", "expected"), case("biased_logistic_bias_2")[1].items())
def test_biased_logistic(slope, expected):
    net = rs.NARMA([float(slope)], bias=-2)
    close(equilibria(net), [[expected["fixed_point"]]])
    close(chapter.asymptotic_rate(net), expected["rate"])
    gaps = (net.run(100, 10) - net.run(100, -10))[:, 0]
    close(gaps[[19, 99]], list(expected["gap_after"].values()))
    assert rs.certify(net).status == "stable"


def test_bistable_biases():
    _, expected = case("biased_logistic_bistable")
    for slope, window in expected["bias_window_by_beta"].items():
        close(chapter.bistable_biases(float(slope)), window)
    assert chapter.bistable_biases(4) is None
    net = rs.NARMA([6], bias=-3)
    close(equilibria(net)[:, 0], expected["fixed_points_beta_6_bias_3"])
    assert rs.fixed_points(net).complete


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("narma")])
def test_perceptrons(name):
    given, expected = case(name)
    net = rs.NARMA(given["feedback"], (), given["constant"], rs.Logistic(given["beta"]))
    (state,) = equilibria(net)
    close(state, expected["fixed_point"])
    close(chapter.narma_bound(net).value, expected["q"])
    close(chapter.asymptotic_rate(net), expected["asymptotic_rate"])
    slopes = net.activation.derivative([net.feedback @ state + net.bias, state[0]])
    close(slopes, [expected["slope_at_equilibrium"], expected["phi_prime_of_y_star"]])
    close(net.run(20, given["history"])[[0, 1, 4, 9, 19], 0], list(expected["y"].values()))
    if expected["envelope_rate"] is None:
        assert chapter.envelope_rate(net) is None
    else:
        close(chapter.envelope_rate(net), expected["envelope_rate"])
    assert rs.certify(net).status == ("unstable" if expected["asymptotic_rate"] > 1 else "stable")


@pytest.mark.parametrize("name", [name for name in CASES if "equilibria" in case(name)[1]])
def test_fully_connected_networks(name):
    given, expected = case(name)
    net = rs.WilliamsZipser([given["W"]], b=given["bias"])
    for state, point in zip(equilibria(net), expected["equilibria"], strict=True):
        close(state, point["state"])
        close(chapter.asymptotic_rate(net, state=state), point["jacobian_spectral_radius"])
    close(chapter.spectral_bound(net).value, expected["gain_spectral_radius"])
    close(chapter.general_bound(net).value, expected["gain_spectral_radius"])
    close(chapter.row_sum_bound(net).value, expected["gain_max_row_sum"])
    close(chapter.column_sum_bound(net).value, expected["gain_max_column_sum"])
    if "two_cycle" in expected:
        close(net.run(2, expected["two_cycle"][1]), expected["two_cycle"])
        assert not chapter.weight_bound(net)
    assert rs.certify(net).status == ("stable" if len(expected["equilibria"]) == 1 else "unstable")


def test_delayed_network():
    given, expected = case("delayed_network")
    net = rs.WilliamsZipser(given["W_by_delay"], b=given["bias"])
    close(equilibria(net), [expected["equilibrium"] * 2])
    close(chapter.spectral_bound(net).value, expected["gain_spectral_radius"])
    close(chapter.envelope_rate(net), expected["envelope_rate"])
    close(chapter.general_bound(net).value, expected["envelope_rate"])
    close(chapter.asymptotic_rate(net), expected["asymptotic_rate"])


def test_general_form():
    given, expected = case("general_system")
    net = rs.Lure(given["A"], given["B"], given["W"], given["s"])
    close(equilibria(net), [expected["equilibrium"]])
    close(chapter.general_bound(net).value, expected["gain_spectral_radius"])
    close(chapter.asymptotic_rate(net), expected["asymptotic_rate"])


def test_eq_7_41_is_not_increasing():
    _, expected = case("eq_7_41")
    for name, phi, a in (("logistic", LOGISTIC, 0), ("tanh", rs.Tanh(0.5), -1)):
        close([phi(a + a), phi(a) + phi(a), a + phi(a)], expected[name])


def test_nesting():
    _, expected = case("nesting")
    images = chapter.nested_intervals(LOGISTIC, -10, 10, 4)
    close(images, expected["images"])
    close(chapter.nest(LOGISTIC, [-10, 10], 4), expected["images"][-1])
    limit = rs.iterate(LOGISTIC, 0).value
    close(np.abs(np.subtract(images[-1], limit)).max(), expected["worst_error"])
    close(
        np.ptp(chapter.contracts(LOGISTIC, 0, 1).image), expected["width_of_image_of_unit_interval"]
    )
    close(10 * chapter.asymptotic_rate(rs.NARMA([1])) ** 4, expected["book_interval_evaluated"][1])


def test_linear_systems_that_weaker_conditions_pass():
    given, expected = case("ar_switching")
    switching = chapter.TimeVaryingAR(given["alternating_coefficients"])
    close(switching.frozen_radii(), expected["frozen_spectral_radius"])
    close(switching.asymptotic_rate() ** 2, expected["two_step_spectral_radius"])
    assert not switching.asymptotic_test()
    assert not switching.global_test()
    no_margin = chapter.TimeVaryingAR(1 - 1 / np.arange(2.0, 102)[:, None] ** 2)
    close(no_margin.run(1)[-1], case("ar_no_uniform_margin")[1]["y_100"])


def test_contraction_on_average():
    given, expected = case("contracting_on_average")
    test = chapter.contraction_on_average(**given)
    close([test.mean_log, test.value, test.mean], list(expected.values()))
    assert test.holds


def test_pipeline_forward_pass():
    given, expected = case("prnn_forward_and_gradient")
    net = rs.Pipelined(given["W"], given["modules"])
    states = net.run(given["signal"])
    close(states[:, 0], expected["output"])
    close(states[-1, :6].reshape(3, 2), expected["final_state"])
    errors = given["signal"][:-4:-1] - states[-1, :6:2]
    close(errors, expected["final_errors"])
    close(given["forgetting"] ** np.arange(3) @ errors**2, expected["final_cost"])
    close(chapter.spectral_bound(net).value, expected["gain_spectral_radius"])
    assert rs.certify(net).status == "stable"


@pytest.mark.parametrize("stage", ["lms", "rls"])
def test_pipeline_gradient_and_linear_stage(stage):
    given, network = case("prnn_forward_and_gradient")
    linear, expected = case("prnn_linear_subsection")
    predictor = PRNNPredictor(
        **{name: given[name] for name in ("taps", "neurons", "modules", "activation")},
        initial_weights=given["W"],
        module_weight=given["forgetting"],
        rate=None,
        method="gradient",
        learning_rate=0,
        scaling=False,
        blend=False,
        stage=stage,
        stage_taps=linear["taps"],
        stage_rate=linear["lms_mu"],
        stage_forgetting=linear["rls_forgetting"],
    )
    close(predictor.filter(given["signal"]), expected[f"{stage}_predictions"])
    close(predictor.stage_weights_, expected[f"{stage}_weights"])
    close(predictor.gradient_, network["final_gradient"])


def test_a_pipeline_can_latch_where_its_module_does_not():
    given, expected = case("prnn_counterexample")
    W = np.column_stack([given["bias"], given["feedback"]])
    close(
        rs.Pipelined(W, 1, "tanh").run(2, [0.3, -0.8])[-1], expected["single_network_equilibrium"]
    )
    net = rs.Pipelined(W, 2, "tanh")
    for state, point in zip(equilibria(net), expected["prnn_equilibria"], strict=True):
        close(state, point["module_1"] + point["module_2"])
        close(chapter.asymptotic_rate(net, state=state), point["jacobian_spectral_radius"])
    close(chapter.spectral_bound(net).value, expected["gain_spectral_radius"])
    assert rs.certify(net).status == "unstable"


def test_the_example_prints_the_tables_and_draws_the_figures(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["chapter7.py", str(tmp_path)])
    runpy.run_path(Path(__file__).parents[2] / "examples" / "chapter7.py", run_name="__main__")
    printed = capsys.readouterr().out
    for figure in ("0.65904606840741", "0.241327", "0.49215996902168", "0.047426"):
        assert figure in printed
    assert len(list(tmp_path.glob("figure_7.*.png"))) == 9
