"""C copies an op's arguments into its struct by the letters of ops.h, with no check of its own."""

import inspect
import re
from pathlib import Path

import pytest

import nnframe.backends
from nnframe.backends.numpy_ops import NumpyOps

NATIVE = Path(nnframe.backends.__file__).with_name("native")
SOURCE = "".join(re.sub("//.*", "", path.read_text()) for path in NATIVE.rglob("*.[ch]"))
TABLE = re.findall(r'OP\((\w+), (\w+), "(.*)"\)', SOURCE)
C_TYPES = dict.fromkeys("flbaw", "Array") | {"i": "int64_t", "d": "double"}


@pytest.mark.parametrize(("op", "struct", "letters"), TABLE)
def test_struct_has_the_types_of_its_letters_and_the_names_of_the_numpy_op(op, struct, letters):
    (body,) = re.findall(rf"typedef struct {{([^}}]*)}} {struct};", SOURCE)
    lines = re.findall(r"(\w+) (.*);", body)
    fields = [(c_type, name) for c_type, names in lines for name in names.split(", ")]
    types = [C_TYPES[letter] for letter in letters.lower() if letter.isalpha()]
    names = inspect.signature(getattr(NumpyOps(), op)).parameters
    assert fields == list(zip(types, names, strict=True))
    assert len(fields) <= int(re.search(r"MAX_ARGUMENTS = (\d+)", SOURCE)[1])


def test_every_kernel_is_checked(native):
    assert {op for op, *_ in TABLE} == {op for op in vars(native.Ops) if op[0] != "_"} - {"call"}
