"""The part that the settings give to each column."""

from dataclasses import dataclass
from typing import Any

from nnframe.datasets.table.files.source import Source
from nnframe.datasets.table.names import Places
from nnframe.errors import Key, SettingError, brief, suggest

Name = str | int


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


@dataclass
class Roles:
    """Columns, by their places in the table."""

    targets: list[int]
    weight: int | None
    group: int | None
    time: int | None
    kinds: dict[int, str]  # From `columns`, and "drop" for those in `drop`.

    @classmethod
    def of(cls, table: Any, source: Source) -> "Roles":
        places = Places(source.names)

        def find(name: Name, *key: str) -> int:
            return _find(name, source, places, key)

        split = table.split if isinstance(table.split, dict) else {}
        by = {how: find(name, "split", how) for how, name in split.items()}
        targets = [find(name, "target") for name in listed(table.target)]
        weight = None if table.weight is None else find(table.weight, "weight")
        kinds = dict.fromkeys(source.categories, "category")
        kinds |= {find(name, "columns"): kind for name, kind in table.columns.items()}
        kinds |= {find(name, "drop"): "drop" for name in listed(table.drop)}
        unused = [place for place, kind in kinds.items() if kind in ("drop", "ignored", "id")]
        others: dict[str, list] = {
            "target": [],
            "weight": [weight],
            "split": list(by.values()),
            "drop": unused,
        }
        for i, place in enumerate(targets):
            for setting, taken in (others | {"target": targets[:i]}).items():
                if place in taken:
                    raise SettingError(
                        f"names {source.names[place]!r}, which is already the target.", (setting,)
                    )
        if weight is not None and weight == by.get("group"):
            problem = f"names {source.names[weight]!r}, which holds the groups of the split."
            raise SettingError(f"{problem} Give the weights a column of their own.", ("weight",))
        if len(set(by.values())) < len(by):
            raise SettingError("needs two columns for the group and the time.", ("split",))
        return cls(targets, weight, by.get("group"), by.get("time"), kinds)


def _find(name: Name, source: Source, places: Places, key: Key) -> int:
    count = len(source.names)
    if not source.header and isinstance(name, int) and -count <= name < count:
        return name % count
    if (place := places.find(str(name))) is not None:
        return place
    how = f" (read as {', '.join(source.notes)})" if source.notes else ""
    if source.header:
        remedy = suggest(name, source.names)
        remedy += " If its first row is data, set header: false." * isinstance(name, int)
    else:
        remedy = f"Number its columns from 0 to {count - 1}, or set header: true."
    raise SettingError(f"{source.name}{how} has no column {brief(name)}. {remedy}", key)
