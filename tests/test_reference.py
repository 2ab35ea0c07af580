import dataclasses
import runpy

import pytest

import nnframe
from nnframe.component import docstrings

pytest.importorskip("sklearn")


def test_the_page_is_up_to_date_and_has_every_public_name(root):
    page = runpy.run_path(str(root / "docs" / "make_reference.py"))["page"]()
    saved = (root / "docs" / "reference.md").read_text(encoding="utf-8")
    assert saved.splitlines() == page.splitlines(), "Run python docs/make_reference.py"
    assert [name for name in nnframe.__all__ if f"\n### {name}\n" not in page] == []


def test_every_public_name_and_each_of_its_fields_is_described():
    for name in nnframe.__all__:
        thing = getattr(nnframe, name)
        assert docstrings.prose(thing), name
        if dataclasses.is_dataclass(thing):
            fields = {field.name for field in dataclasses.fields(thing) if field.init}
            assert fields == docstrings.entries(thing).keys(), name
