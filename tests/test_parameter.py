import numpy as np
import pytest

from nnframe import Parameter, SparseRows


def test_assignment_copies_in():
    source = np.ones(2)
    p = Parameter(source)
    p.grad = source
    source += 1
    assert (p.value.tolist(), p.grad.tolist()) == ([1, 1], [1, 1])


@pytest.mark.parametrize("name", ["value", "grad"])
@pytest.mark.parametrize("wrong", [1.0, np.ones((1, 2)), ["a", "b"]])
def test_assignment_does_not_broadcast(name, wrong):
    with pytest.raises(ValueError, match=r"w: the \w+ must be numbers of shape \(2,\)"):
        setattr(Parameter([1, 2], name="w"), name, wrong)


def test_repeated_rows_add_up():
    rows = SparseRows([[2, 0], [2, 2]], [[[1], [2]], [[4], [8]]])
    summed = rows.summed()
    assert (summed.indices.tolist(), summed.values.tolist()) == ([0, 2], [[2], [13]])
    assert rows.to_dense(4).tolist() == [[2], [0], [13], [0]]


@pytest.mark.parametrize("indices, values", [([0.5], [[1]]), ([0, 1], [[1]])])
def test_malformed_sparse_rows(indices, values):
    with pytest.raises(ValueError, match="SparseRows needs"):
        SparseRows(indices, values)


def test_sparse_rows_add_up():
    total = SparseRows([0, 2], [[1.0], [2.0]]) + SparseRows([2], [[4.0]])
    assert total.to_dense(3).tolist() == [[1], [0], [6]]
