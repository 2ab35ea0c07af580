import numpy as np
import pytest

from nnframe import Adam, Nadam, SparseRows

# The rule, epsilon, then three steps from w = 1 with g = 0.1, and from w = 3 with g = 0.01.
TABLE = [
    (
        Adam,
        1e-8,
        [0.999000003162, 0.998000005399, 0.997000007226],
        [2.999000031622, 2.998000053988, 2.997000072254],
    ),
    (
        Nadam,
        1e-8,
        [0.998100006008, 0.996673693409, 0.995404692037],
        [2.998100060081, 2.996673776193, 2.995404795682],
    ),
    (
        Nadam,
        1e-7,
        [0.998100060081, 0.996673776193, 0.995404795682],
        [2.998100600643, 2.996674603796, 2.995405831867],
    ),
]


@pytest.mark.parametrize("rule, epsilon, from_one, from_three", TABLE)
def test_three_steps(at, rule, epsilon, from_one, from_three):
    (a, b), rule = at.parameters([1], [3]), rule(epsilon=epsilon)
    for t, expected in enumerate(zip(from_one, from_three, strict=True), 1):
        assert rule.beta_powers == pytest.approx((0.9**t, 0.999**t), rel=1e-12)
        rule.apply_gradients([(at.grad([0.1]), a), (at.grad([0.01]), b)])
        at.check([*a.value, *b.value], expected)


@pytest.mark.parametrize("rule, epsilon, from_one, from_three", TABLE)
def test_untouched_row_stays(at, rule, epsilon, from_one, from_three):
    (a,), rule = at.parameters([1, 1, 2]), rule(epsilon=epsilon)
    for expected in from_one:
        rule.apply_gradients([(SparseRows([0, 2], [0.1, 0.1]), a)])
        at.check(a.value, [expected, 1, expected + 1])


def test_slots_are_at_least_float32(at):
    (a,), rule = at.parameters([1]), Adam()
    rule.apply_gradients([(at.grad([1e-4]), a)])
    assert rule.get_slot(a, "v").dtype == np.promote_types(at.dtype, "float32")
    at.check(rule.get_slot(a, "v"), [1e-11])
