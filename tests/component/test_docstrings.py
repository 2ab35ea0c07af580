from dataclasses import dataclass

from nnframe.component.docstrings import entries, prose


class Base:
    """A base.

    Attributes:
        size: Over two lines,
            such as: these.
        rate: The base's.
    """


class Derived(Base):
    """A summary.

        y = x

    Attributes:
        rate: Its own.
    """


def test_entries_are_inherited_and_unwrapped():
    assert entries(Derived) == {"size": "Over two lines, such as: these.", "rate": "Its own."}


def test_prose_keeps_the_formula_and_leaves_out_the_entries():
    assert prose(Derived) == "A summary.\n\n    y = x"


def test_the_signature_that_dataclass_makes_up_is_no_prose():
    @dataclass
    class Bare:
        size: int = 1

    assert prose(Bare) == ""
