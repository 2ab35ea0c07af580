import pytest

from nnframe.backends import cpu

INSTRUCTION_SETS = cpu.native.INSTRUCTION_SETS if cpu.BUILT else []


@pytest.fixture
def native():
    if not cpu.BUILT:
        pytest.skip("The native kernels were not built.")
    return cpu.native


@pytest.fixture(params=INSTRUCTION_SETS)
def isa(request):
    """Each instruction set that this processor runs."""
    return request.param


@pytest.fixture
def ops(native, isa):
    return native.NativeOps(isa, 2, False)
