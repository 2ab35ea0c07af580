"""Runs a sweep from its checks to its winner. Under MPI, only rank 0 does this."""

import logging
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from nnframe.component.writer import to_config
from nnframe.config import yaml_text
from nnframe.config.paths import flatten
from nnframe.errors import Interrupted, NNFrameError, SettingError
from nnframe.experiments.base import _placeholder
from nnframe.experiments.ranks import alone
from nnframe.experiments.records import read_record
from nnframe.experiments.sweep.conclusion import conclude, describe
from nnframe.experiments.sweep.plan import Plan, Point, Trial
from nnframe.experiments.sweep.result import SweepResult
from nnframe.experiments.sweep.search import Search, import_optuna
from nnframe.experiments.sweep.worker import Pool
from nnframe.experiments.training.setup import check_metric, set_up
from nnframe.storage.run_directory import CONFIG, RESULT, TRIALS, RunDirectory
from nnframe.text import count

log = logging.getLogger("nnframe")

MAY_CHANGE = ("points", "seeds", "refit", "workers", "folder")
OLD_TRIALS = "trials-old-folds"


def run_sweep(
    plan: Plan, fields: dict[str, Any], path: Path, resume: bool, kept: bool
) -> SweepResult:
    """`fields` go into config.yaml. `kept` is false for a temporary directory."""
    directory, started = RunDirectory(path), time.monotonic()
    if resume:
        directory.refuse_if_no_run()
    else:
        directory.refuse_if_used()
    if plan.search == "tpe":
        import_optuna()
    points = [] if plan.search == "tpe" else plan.points()
    for point in points:
        plan.train(Trial(0, point))
    vary = {axis.path: axis.range or axis.choices for axis in plan.axes}
    settings = to_config({"type": "Sweep"} | fields | {"vary": vary}, _placeholder)
    record = _dry_run(plan, points[0] if points else plan.first())
    record |= {"settings": settings, "points": points, "seed_per_fold": plan.seed_per_fold}

    def save(status: str = "running", **more: Any) -> None:
        seconds = round(time.monotonic() - started, 3)
        directory.write_result({"status": status, "seconds": seconds} | more | record)

    with directory:
        if resume:
            started -= _resume(directory, record, plan)
        else:
            directory.refuse_if_used()  # Again: another process may have been quicker.
        directory.write(CONFIG, yaml_text.dump(settings))
        save()
        try:
            search = Search(plan, path / TRIALS, points, save)
            with Pool(plan) as pool:
                done = f" {count(len(search.records), 'trial')} finished before." if resume else ""
                log.info(f"{describe(plan)} {count(len(pool.workers), 'worker')}.{done}")
                search.run(pool)
                result = conclude(search, pool, directory, started, kept)
        except KeyboardInterrupt:
            save("interrupted")
            advice = f" Continue with: {directory.resume_command()}" if kept else ""
            raise Interrupted(f"Interrupted.{advice}") from None
        except NNFrameError as error:
            with suppress(NNFrameError):  # On a full disk, the first error is the one to report.
                save("failed", error=str(error))
            raise
        status = "incomplete" if search.lost() else "completed"
        save(status, metrics=result.metrics, ranking=result.ranking)
    return result


def _dry_run(plan: Plan, point: Point) -> dict[str, Any]:
    """Sets one trial up, so that what would fail them all is reported once, with its line.

    It also settles what the plan leaves to the data: `refit`, `metric` and the number of folds.
    """
    train = plan.train(plan.trials(0, point)[0])
    train.refit = plan.refit
    try:
        with alone(), warnings.catch_warnings(action="ignore"):  # The trials will give them.
            train, run = set_up(train, None)
    except SettingError as error:
        raise plan.locate(error, point) from None
    plan.refit = train.refit
    if plan.folds and (possible := run._plan.max_folds) < plan.folds:
        if possible < 2:
            raise SettingError("needs more rows, groups or times than these.", ("folds",))
        problem = f"folds is {plan.folds}, but these rows make only {possible}"
        warnings.warn(f"{problem}, so that many are used.", stacklevel=1)
        plan.folds = possible
        return _dry_run(plan, point)
    if not run._validates():
        problem = "a sweep chooses on validation rows, and there are none. Set it, or set folds."
        raise SettingError(problem, ("experiment", "dataset", "validation_pct"))
    plan.metric = plan.metric or run._data.target.headline
    check_metric(plan.metric, run._data, "metric")
    return {"metric": plan.metric, "hashes": run._data.fingerprint()}


def _resume(directory: RunDirectory, record: dict[str, Any], plan: Plan) -> float:
    """Puts the points that were drawn before into `record`, and returns the time spent so far."""
    if not (directory.path / TRIALS).exists():
        return 0
    saved = directory.read_result()
    before, now = flatten(saved["settings"]), flatten(record["settings"])
    changes = [
        f"{key} was {before.get(key)!r}, and is now {now.get(key)!r}"
        for key in before | now
        if before.get(key) != now.get(key) and key not in MAY_CHANGE
        if not key.startswith("experiment.dataset.")  # The hashes cover these: a file may move.
    ]
    start_over = _has_old_folds(directory, saved, plan)
    if saved["hashes"] != record["hashes"] and not start_over:
        changes.insert(0, "the data is not what it was")
    if changes:
        raise NNFrameError(
            f"{directory.path} cannot be resumed, because something changed: "
            f"{'; '.join(changes[:5])}. Put it back, or start a new sweep. Only points, seeds, "
            "refit and workers may change."
        )
    if start_over:
        (directory.path / TRIALS).rename(directory.path / OLD_TRIALS)
        warnings.warn(
            "An earlier nnframe divided this sweep's folds wrongly, so every trial is run again. "
            f"The old ones are kept in {directory.path / OLD_TRIALS}.",
            stacklevel=1,
        )
    else:  # The first release gave all folds one seed.
        record["seed_per_fold"] = plan.seed_per_fold = saved.get("seed_per_fold", False)
    record["points"][: len(saved["points"])] = saved["points"]
    plan.size = max(plan.size, len(saved["points"]))
    return saved["seconds"]


def _has_old_folds(directory: RunDirectory, saved: dict[str, Any], plan: Plan) -> bool:
    """The first release, which had no `refit`, made some kinds of folds alike and some empty."""
    if "refit" in saved["settings"] or not plan.folds:
        return False
    files = (directory.path / TRIALS).glob(f"*/{RESULT}")
    return plan.folds != saved["settings"]["folds"] or any(
        (run.settings.get("ensemble") or 1) > 1
        or "dataset.split.time" in run.settings
        or run.result.get("rows", {}).get("validation") == 0
        for run in (read_record(file.parent, "") for file in files)
    )
