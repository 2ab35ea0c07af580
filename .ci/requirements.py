"""Prints the packages that nnframe needs with one of its extras."""

import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def packages(extra: str) -> Iterator[str]:
    for package in PROJECT["optional-dependencies"][extra]:
        if package.startswith("nnframe["):
            for inner in package.removeprefix("nnframe[").rstrip("]").split(","):
                yield from packages(inner)
        else:
            yield package


print(*PROJECT["dependencies"], *packages(sys.argv[1]), sep="\n")
