"""Runs a command, routes its messages, and turns a failure into one of them and an exit status."""

import io
import logging
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

from nnframe import text
from nnframe.cli.overwriting import refuse_overwriting
from nnframe.cli.streams import visible
from nnframe.component.user_classes import explain, in_users_code
from nnframe.errors import ExperimentFailed, NNFrameError
from nnframe.experiments.ranks import Ranks, current_ranks, launched_as

SET_APART = "precision", "recall", "average_precision"  # One table would be too wide for these too.


def route_messages(quiet: bool) -> None:
    """Results go to standard output, and the rest to standard error. Only rank 0 prints."""
    rank, _ = launched_as() or (0, 1)
    is_first_rank, log = rank == 0, logging.getLogger("nnframe")

    def show_warning(message: Warning | str, *place: Any, **more: Any) -> None:
        if is_first_rank:
            print(f"Warning: {message}", file=sys.stderr)

    warnings.showwarning = show_warning
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO if is_first_rank and not quiet else logging.ERROR)
    if not is_first_rank:
        sys.stdout = io.StringIO()


def run(command: Callable[[Namespace], int | None], arguments: Namespace) -> int:
    ranks = Ranks()
    try:
        ranks = current_ranks()
        refuse_overwriting(arguments)
        status = command(arguments) or 0
        sys.stdout.flush()
        return status
    except KeyboardInterrupt as error:
        status, message = 130, str(error) or "Interrupted."
    except NNFrameError as error:
        status, message = 1 if isinstance(error, ExperimentFailed) else 2, str(error)
    except MemoryError as error:
        status, message = 2, f"Out of memory. {error} Use a smaller model, batch or dataset."
    except Exception as error:
        if in_users_code(error):
            status, message = 1, f"Your code raised {explain(error)}"
        elif isinstance(error, OSError):
            status, message = 2, f"{error.filename or 'Output'}: {error.strerror or error}."
        else:
            raise
    together = ranks.all_failed()
    if ranks.rank == 0 or not together:
        print(message if together else f"Rank {ranks.rank}: {message}", file=sys.stderr)
    if not together:
        ranks.abort(status)
    return status


def table(rows: Sequence[Sequence[object]]) -> str:
    return text.table(list(map(_cell, row)) for row in rows)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if 1e-3 <= abs(value) < 1e3 or not value else f"{value:.5g}"
    return "" if value is None else visible(str(value))


def score_table(scores: dict[str, dict[str, float]]) -> str:
    """A row for each set of scores, and a column for each metric. Each output has its own table."""
    outputs: dict[tuple[str, bool], dict[str, str]] = {}
    for key in (key for row in scores.values() for key in row):
        output, _, name = key.rpartition(".")
        outputs.setdefault((output, name in SET_APART), {})[key] = name
    tables = []
    for (output, _), names in outputs.items():
        rows = [
            [title, *(text.without_noise(key, row[key]) if key in row else None for key in names)]
            for title, row in scores.items()
            if names.keys() & row
        ]
        tables.append(table([[output and f"{output}:", *names.values()], *rows]))
    return "\n\n".join(tables)
