import numpy as np
import pytest

from nnframe.reports import significance

stats = pytest.importorskip("scipy.stats")


@pytest.mark.parametrize("sizes", [(2, 2), (2, 9), (5, 3), (300, 400)])
@pytest.mark.parametrize("shift", [0, 0.3, 3, 40])
def test_welch_agrees_with_scipy(sizes, shift):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=sizes[0]), rng.normal(shift, 2, sizes[1])
    expected = stats.ttest_ind(a, b, equal_var=False).pvalue
    assert significance.welch(a, b) == pytest.approx(expected, rel=1e-3, abs=1e-9)


def test_the_paired_test_is_students_with_a_wider_variance():
    differences = [0.3, 0.1, 0.4, -0.1, 0.2]
    plain = stats.ttest_1samp(differences, 0)
    assert significance.paired(differences, 0) == pytest.approx(plain.pvalue, rel=1e-4)
    corrected = plain.statistic / np.sqrt(1 + 5 * 0.25)
    assert significance.paired(differences, 0.25) == pytest.approx(
        2 * stats.t.sf(corrected, 4), rel=1e-4
    )


def test_seeds_that_serve_every_split_add_their_variance():
    # Equal differences leave only the seeds' variance, so this is Welch's test of their means.
    a, b = [0.9, 0.7, 0.8], [0.5, 0.6]
    expected = stats.ttest_ind(a, b, equal_var=False).pvalue
    assert significance.paired([0.25] * 4, 0.25, seeds=[a, b]) == pytest.approx(expected, rel=1e-3)


def test_ties_of_a_counted_score_get_half_a_step_of_noise():
    expected = stats.ttest_ind_from_stats(0.9, 0.05, 2, 0.8, 0.05, 2, equal_var=False).pvalue
    assert significance.welch([0.9, 0.9], [0.8, 0.8], step=0.1) == pytest.approx(expected, rel=1e-3)
    assert significance.paired([0.1, 0.1], 0, step=0.1) == pytest.approx(
        2 * stats.t.sf(8**0.5, 1), 1e-3
    )


def test_scores_without_spread_differ_only_if_they_are_unequal():
    assert significance.welch([1, 1], [1, 1]) == 1 and significance.welch([1, 1], [2, 2]) == 0
