"""nnframe compare."""

import os
import textwrap
from argparse import Namespace
from pathlib import Path

from nnframe.cli.streams import visible
from nnframe.cli.terminal import table
from nnframe.errors import NNFrameError, suggest, warn
from nnframe.experiments.records import read_records
from nnframe.reports.comparison import Comparison, as_csv
from nnframe.reports.comparison_page import comparison_page
from nnframe.reports.groups import Record, grouped
from nnframe.storage import atomic
from nnframe.text import some

WIDTH = 100
MAX_MEMBERS = 10


def compare(arguments: Namespace) -> None:
    out = arguments.out
    if out and out.suffix.lower() not in (".csv", ".html"):
        raise NNFrameError(f"--out {out}: the name must end in .csv or .html.")
    paths = {os.path.realpath(path): path for path in arguments.runs}.values()
    records = [record for path in paths for record in read_records(path)]
    _drop_common_folder(records)
    comparison = Comparison(grouped(records), _metric(records, arguments.metric))
    for warning in comparison.warnings():
        warn(warning)
    if out and out.suffix.lower() == ".csv":
        atomic.write(out, as_csv(comparison.rows("runs", comparison.splits)))
    elif out:
        atomic.write(out, comparison_page(comparison, out.parent))
    print(ranking(comparison, "runs", comparison.splits))
    for group in comparison.groups:
        if group.runs[1:]:
            members = some([run.name for run in group.runs], MAX_MEMBERS)
            print(visible(f"{group.name} is {members}."))
    if out:
        print(f"Saved in {out}")


def ranking(
    comparison: Comparison, heading: str, splits: list[str], limit: int | None = None
) -> str:
    (head, *rows), *settings = comparison.tables(heading, splits)
    more = f"\n... and {len(rows) - limit:,} more" if limit and len(rows) > limit else ""
    parts = table([head, *rows[:limit]]) + more, *map(table, settings)
    return "\n\n".join([*parts, textwrap.fill(comparison.method(), WIDTH)])


def _drop_common_folder(records: list[Record]) -> None:
    names = [Path(record.name).parts or (".",) for record in records]
    common = len(os.path.commonprefix([parts[:-1] for parts in names]))
    for record, parts in zip(records, names, strict=True):
        record.name = str(Path(*parts[common:]))


def _metric(records: list[Record], asked: str | None) -> str:
    scored = [s for record in records for s in record.result.get("metrics", {}).values()]
    known = list(dict.fromkeys(name for scores in scored for name in scores))
    if not known:
        raise NNFrameError(
            "None of these runs has scores: each is unfinished, or has no validation or test rows."
        )
    if asked and asked not in known:
        raise NNFrameError(f"--metric: these runs have no {asked!r}. {suggest(asked, known)}")
    own = {name for record in records for name in record.own_metrics}
    built_in = (name for name in known if name.rpartition(".")[2] != "cost" and name not in own)
    return asked or next(built_in, "cost")
