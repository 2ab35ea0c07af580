"""Builds the native kernels. Without a compiler the install goes on, and nnframe uses NumPy."""

import os
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

NATIVE = Path("nnframe/backends/native")
FLAGS = "-std=gnu11 -O3 -g0 -Wall -Wextra -ffp-contract=fast -fno-math-errno -fvisibility=hidden"
EXTRA_FLAGS = os.environ.get("NNFRAME_CFLAGS", "").split()  # Unlike CFLAGS, these come last.
X86_SETS = {
    "avx512": "-mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mprefer-vector-width=512",
    "avx2": "-mavx2 -mfma",
}


class BuildKernels(build_ext):
    """Compiles kernels.c once for each instruction set; the module picks one when it runs."""

    def build_extension(self, extension):
        def compile_for(isa):
            return self.compiler.compile(
                [str(NATIVE / "kernels.c")],
                output_dir=os.path.join(self.build_temp, isa),
                macros=[("TABLE", f"{isa}_kernels")],
                extra_postargs=extension.extra_compile_args + X86_SETS.get(isa, "").split(),
            )[0]

        x86 = sysconfig.get_platform().endswith(("x86_64", "universal2"))
        if extension.name == kernels.name:
            with ThreadPoolExecutor() as pool:
                sets = [*X86_SETS, "portable"] if x86 else ["portable"]
                extension.extra_objects = list(pool.map(compile_for, sets))
        super().build_extension(extension)


kernels = Extension(
    "nnframe.backends.native._kernels",
    sources=[str(NATIVE / name) for name in ("module.c", "pool.c", "scratch.c", "tape.c")],
    depends=sorted(map(str, NATIVE.rglob("*.[ch]"))),
    include_dirs=[numpy.get_include()],
    extra_compile_args=FLAGS.split() + EXTRA_FLAGS,
    extra_link_args=["-pthread", "-lm", *EXTRA_FLAGS],
    optional=True,
)

scanner = Extension(
    "nnframe.backends.native._scanner",
    sources=[str(NATIVE / "scanner.c")],
    include_dirs=[numpy.get_include()],
    # A file must give the same numbers on every processor.
    extra_compile_args=[*FLAGS.split(), "-ffp-contract=off", *EXTRA_FLAGS],
    extra_link_args=EXTRA_FLAGS,
    optional=True,
)

setup(ext_modules=[kernels, scanner], cmdclass={"build_ext": BuildKernels})
