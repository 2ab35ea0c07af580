"""The three classic methods, and `check_gradients`."""

import logging

import numpy as np
import pytest

import nnframe as nn
from tests.gradcheck.cases import bugs
from tests.gradcheck.cases.case import Case

CLASSIC = ["sampled", "full", "layerwise"]
START = {"w": np.array([[1.0, 2.0], [3.0, 4.0]]), "b": np.array([0.5, -1.5])}


def squares(factor=1.0, scale=1.0):
    """The sum of squares, whose gradient for w is off by a factor."""

    def cost(p):
        grads = {"w": 2 * scale * factor * p["w"], "b": 2 * scale * p["b"]}
        return scale * ((p["w"] ** 2).sum() + (p["b"] ** 2).sum()), grads

    return cost


def check(case, **options):
    model, x, y = case.make(0)
    return nn.GradientChecker(nn.Arrays(x, y, validation_pct=0, test_pct=0), model, **options).run()


@pytest.mark.parametrize("method", ["default", *CLASSIC])
def test_a_function_needs_no_model(method):
    assert nn.check_gradients(squares(), START, method).passed
    report = nn.check_gradients(squares(2), START, method)
    assert [(finding.where, finding.wrt) for finding in report.findings] == [("cost_function", "w")]
    assert report.findings[0].message.startswith("cost_function: the gradient for w is ")
    assert [(row.wrt, row.verdict) for row in report.rows] == [("w", "failed"), ("b", "passed")]


@pytest.mark.parametrize("method", ["default", *CLASSIC])
def test_a_gradient_of_another_shape_is_refused(method):
    with pytest.raises(
        ValueError, match=r"'b' has shape \(1, 2\), but the parameter has shape \(2,\)"
    ):
        nn.check_gradients(lambda p: (0.0, {"w": p["w"], "b": p["b"][None]}), START, method)


def test_a_function_may_compute_in_float32():
    def cost(p, factor=1):
        w = p["w"].astype(np.float32)
        return np.sin(w).sum(), {"w": factor * np.cos(w)}

    assert nn.check_gradients(cost, {"w": START["w"]}).summary() == "Gradient check: 1 passed."
    assert not nn.check_gradients(lambda p: cost(p, 1.1), {"w": START["w"]}).passed


@pytest.mark.parametrize("result", [1.0, (1.0, [1.0]), (1.0, {}), ([1.0, 2.0], {"w": 1.0})])
def test_a_function_that_returns_something_else_is_refused(result):
    with pytest.raises(nn.NNFrameError, match="cost_function"):
        nn.check_gradients(lambda p: result, {"w": 1.0})


@pytest.mark.parametrize("options", [{"method": "fast"}, {"num_checks": 0}, {"delta": 0}])
def test_an_option_out_of_range_is_refused(options):
    with pytest.raises(nn.NNFrameError, match=next(iter(options))):
        nn.check_gradients(squares(), START, **options)


@pytest.mark.parametrize(
    ("cost", "status", "error", "verdict"),
    [
        (squares(1.01), "OK", 0.01 / 2.01, "passed"),
        (squares(3), "WARNING", 0.5, "failed"),
        (squares(-3), "NOTOK", 2, "failed"),
        (squares(3, scale=1e-9), "VAL SMALL WARNING", 0.5, "inconclusive"),
        (squares(3, scale=0), "OK", 0, "passed"),
    ],
)
def test_sampled_grades_each_entry(cost, status, error, verdict):
    report = nn.check_gradients(cost, START, "sampled")
    entries = [entry for entry in report.entries if entry.parameter == "w"]
    assert [entry.status for entry in entries] == [status] * 10
    assert [entry.error for entry in entries] == pytest.approx([error] * 10)
    assert all(entry.value == START["w"][entry.index] for entry in entries)
    assert report.rows[0].verdict == verdict


def test_sampled_does_not_divide_by_zero():
    report = nn.check_gradients(lambda p: (p["w"], {"w": -1}), {"w": 0}, "sampled", num_checks=1)
    header, line = report.table().splitlines()
    assert header.split() == [
        "status",
        "parameter",
        "index",
        "value",
        "analytic",
        "numerical",
        "error",
    ]
    assert line.startswith("NOTOK")
    assert report.to_dict()["entries"][0]["error"] is None


def test_full_returns_its_figure():
    # n = 2 [w, b] and a = 2 [2 w, b], where |w|² = 30 and |b|² = 2.5.
    figure = 30**0.5 / (122.5**0.5 + 32.5**0.5)
    assert nn.check_gradients(squares(2), START, "full").error == pytest.approx(figure)
    assert nn.check_gradients(squares(2), START, "full", limit=1.01 * figure).passed
    assert not nn.check_gradients(squares(2), START, "full", limit=0.99 * figure).passed


def test_full_skips_and_counts_the_entries_at_a_kink():
    def cost(p):
        return np.maximum(p["w"], 0).sum(), {"w": p["w"] > 0}

    report = nn.check_gradients(cost, {"w": [0, 3e-6, -8e-6, 1, -1]}, "full")
    assert (report.passed, report.kinks) == (True, 3)


def test_layerwise_divides_by_30():
    report = nn.check_gradients(squares(2), START, "layerwise")
    assert report.error == pytest.approx(2 * 30**0.5 / 30)


def test_layerwise_goes_backwards_and_stops_at_the_first_failure(caplog):
    with caplog.at_level(logging.INFO, "nnframe"):
        report = check(bugs.BUGS["dense: sign flipped"], method="layerwise")
    verdicts = [(row.where, row.verdict) for row in report.rows if row.wrt == "weights"]
    assert verdicts == [("layers.3", "passed"), ("layers.1", "failed"), ("layers.0", "skipped")]
    assert f"layers.1 (SignFlipped): {report.error:.1e}" in caplog.messages


@pytest.mark.parametrize("method", CLASSIC)
def test_biases_are_checked_and_progress_is_shown(method, caplog):
    with caplog.at_level(logging.INFO, "nnframe"):
        report = check(bugs.BUGS["dense: bias averaged"], method=method)
    assert [(finding.where, finding.wrt) for finding in report.findings] == [("layers.1", "bias")]
    assert "Checking layers.1.bias (parameter 4 of 6)." in caplog.messages


@pytest.mark.parametrize("method", CLASSIC)
def test_a_layers_gradient_of_another_shape_is_refused(method):
    with pytest.raises(nn.NNFrameError, match=r"layers.1.bias.*shape \(1, 6\)"):
        check(bugs.BUGS["dense: bias of shape (1, n)"], method=method)


@pytest.mark.parametrize("method", CLASSIC)
def test_what_lies_before_a_stopped_gradient_is_skipped(method):
    report = check(Case([nn.Dense(4), nn.StopGradient(), nn.Dense(3)]), method=method)
    assert report.summary().startswith("Gradient check: 2 passed, 2 skipped.")
