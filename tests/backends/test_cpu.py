import math
import os
import pickle

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from nnframe.backends import CPU, cpu
from nnframe.backends.cpu import Device
from nnframe.backends.numpy_ops import NumpyOps
from nnframe.backends.numpy_ops.activations import normal_cdf
from nnframe.backends.system import cpu_quotas, memory_limits
from nnframe.errors import NNFrameError, SettingError


@pytest.mark.parametrize(
    ("settings", "kernels"),
    [
        ({}, "native"),
        ({"dtype": "float16"}, "native"),
        ({"dtype": "float64", "kernels": "native"}, "numpy"),
        ({"kernels": "numpy"}, "numpy"),
    ],
)
def test_backend_states_the_kernels_that_it_takes(native, settings, kernels):
    backend = CPU(**settings)
    assert backend.describe().startswith(f"{kernels} kernels")
    for each in backend, pickle.loads(pickle.dumps(backend)):
        assert type(Device(each).ops) is (native.NativeOps if kernels == "native" else NumpyOps)


def test_without_the_extension_auto_says_so_and_native_is_an_error(monkeypatch):
    monkeypatch.setattr(cpu, "BUILT", False)
    assert type(Device(CPU()).ops) is NumpyOps
    assert "not built" in CPU().describe()
    with pytest.raises(SettingError, match="kernels: .*C compiler"):
        CPU(kernels="native")


def test_instruction_set_can_be_forced(isa, monkeypatch):
    monkeypatch.setenv("NNFRAME_ISA", isa)
    assert Device(CPU()).ops.isa == isa
    assert CPU(threads=1).describe() == f"native kernels ({isa}), float32, 1 thread"


def test_unknown_instruction_set_is_refused(native, monkeypatch):
    monkeypatch.setenv("NNFRAME_ISA", "sse9")
    with pytest.raises(NNFrameError, match="NNFRAME_ISA is 'sse9'.*portable"):
        CPU().describe()


@pytest.mark.parametrize("kernels", ["auto", "numpy"])
def test_bfloat16_without_the_instruction_warns_and_uses_float32(monkeypatch, kernels):
    monkeypatch.setenv("NNFRAME_ISA", "portable")
    backend, x = CPU(matmul="bfloat16", kernels=kernels), np.float32([[1 + 2**-10]])
    with pytest.warns(UserWarning, match="Using float32"):
        Device(backend).ops.dense(x, np.ones_like(x), None, 0, 1.0, None, y := np.empty_like(x))
    assert y == x
    assert "bfloat16" not in backend.describe()


@pytest.mark.parametrize(
    ("quotas", "asked", "count"),
    [([], "", 8), ([3], "", 3), ([3], "2,1", 2), ([], "64", 8), ([], "0", 8), ([], "many", 8)],
)
def test_default_threads_respect_every_limit(monkeypatch, quotas, asked, count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr("nnframe.backends.system.cpu_quotas", lambda _: quotas)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert CPU().thread_count == count
    assert CPU(threads=11).thread_count == 11


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, [4]),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "5", "cpu/a/cpu.cfs_period_us": "10"}, [1]),
        ("3:cpu:/host", {"cpu/cpu.cfs_quota_us": "30", "cpu/cpu.cfs_period_us": "10"}, [3]),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, []),
    ],
)
def test_quotas_are_read_from_both_versions_of_cgroups(tmp_path, groups, files, quotas):
    assert cpu_quotas(machine(tmp_path, groups, files)) == quotas


@pytest.mark.parametrize(
    ("groups", "files", "limits"),
    [
        ("0::/", {"memory.max": "max"}, []),
        ("0::/job/step", {"job/memory.max": "4096", "job/step/memory.max": "max"}, [4096]),
        ("3:cpu:/b\n4:memory:/a", {"memory/a/memory.limit_in_bytes": "8192"}, [8192]),
        ("0::/a", {"b/memory.max": "4096"}, []),
    ],
)
def test_memory_limit_is_found_in_a_nested_cgroup(tmp_path, groups, files, limits):
    assert memory_limits(machine(tmp_path, groups, files)) == limits


def machine(root, groups, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


def test_blas_is_held_back_until_the_last_stretch_of_work_ends(native):
    def fewest():
        return min(lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas")

    if not any(lib["user_api"] == "blas" for lib in threadpool_info()):
        pytest.skip("This BLAS has no setting for its threads.")
    first, second = Device(CPU()).running(), Device(CPU(kernels="numpy", threads=2)).running()
    with threadpool_limits(3, "blas"):
        before = fewest()
        first.__enter__()
        second.__enter__()
        assert fewest() == 1
        first.__exit__(None, None, None)  # Out of order, as two threads would.
        assert fewest() == min(2, before)
        second.__exit__(None, None, None)
        assert fewest() == before


def test_normal_cdf_matches_the_error_function():
    z = np.linspace(-45, 45, 9001)
    exact = [math.erfc(-value / math.sqrt(2)) / 2 for value in z]
    np.testing.assert_allclose(normal_cdf(z), exact, rtol=0, atol=5e-15)
