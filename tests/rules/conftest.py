import itertools

import numpy as np
import pytest

from nnframe import CPU, MLP, Parameter, SparseRows
from nnframe.backends.cpu import Device
from nnframe.parameter import pack

TOLERANCE = {"float64": 1e-10, "float32": 1e-6, "float16": 1e-3}


class Setting:
    """One of dtype x dense or sparse x NumPy or native kernels."""

    def __init__(self, dtype, form, kernels):
        self.dtype, self.sparse = dtype, form == "sparse"
        self.backend = CPU(dtype=dtype, kernels=kernels)

    def parameters(self, *values, **options):
        made = [Parameter(np.array(v, float), "abcd"[i], **options) for i, v in enumerate(values)]
        pack(made, self.dtype, Device(self.backend).ops)
        return made

    def model(self, layers, shape, **options):
        model = MLP(layers, **options)
        model.initialize(self.backend, shape)
        return model

    def grad(self, values):
        values = np.array(values, float)
        return SparseRows(np.arange(len(values)), values) if self.sparse else values

    def check(self, got, expected):
        np.testing.assert_allclose(np.array(got, float), expected, rtol=TOLERANCE[self.dtype])


@pytest.fixture(
    params=itertools.product(TOLERANCE, ["dense", "sparse"], ["numpy", "native"]), ids="-".join
)
def at(request):
    if request.param[2] == "native":
        pytest.importorskip("nnframe.backends.native", exc_type=ImportError)
    return Setting(*request.param)
