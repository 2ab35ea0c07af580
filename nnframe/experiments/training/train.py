"""`Train`, from its set-up to its result."""

import copy
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nnframe.component import self_contained
from nnframe.datasets import Table
from nnframe.datasets.targets import filled
from nnframe.errors import ExperimentFailed, NNFrameError, collected_warnings, warn
from nnframe.experiments.base import Folder, saved_settings
from nnframe.experiments.ranks import current_ranks
from nnframe.experiments.released import changed_kinds, is_released_table
from nnframe.experiments.settings import backend_of, derived_fields
from nnframe.experiments.training.callbacks import (
    Callback,
    EarlyStopping,
    KeepBest,
    Progress,
    StopOnSignal,
    StopRefit,
)
from nnframe.experiments.training.checkpoint import Checkpoint, Checkpointer
from nnframe.experiments.training.evidence import pick_background
from nnframe.experiments.training.result import Result, evaluate, predictor_of
from nnframe.experiments.training.run import Run
from nnframe.experiments.training.run_writer import RunWriter
from nnframe.experiments.training.setup import TrainSettings, set_up, set_up_refit, threshold_of
from nnframe.experiments.training.step import Diverged
from nnframe.experiments.training.tensorboard import TensorBoard
from nnframe.model.file import check_reopens
from nnframe.storage.run_directory import RunDirectory

log = logging.getLogger("nnframe")


class Train(TrainSettings, builtin=True):
    """Checks a model's gradients, trains it in place, keeps its best epoch, and scores that.

    A model that is already initialized goes on from where it is. The default model for a table
    brings its own defaults for `epochs`, `patience`, `batch_size`, `ensemble`, `calibrate` and
    `average_weights`.
    """

    def run(self, out: Folder | None = None) -> Result:
        """Trains. With a run directory it saves as it goes, and can be resumed."""
        return run_training(self, out or self.out, resume=False)

    def resume(self, out: Folder | None = None) -> Result:
        """Goes on from the directory's last checkpoint, to the bytes of a run never stopped."""
        if not (out := out or self.out):
            raise NNFrameError("resume needs the run directory: pass it, or set out=.")
        return run_training(self, out, resume=True)


def run_training(
    given: Train,
    out: Folder | None,
    resume: bool,
    watchers: Sequence[Callback] = (),
    sweep_page: str = "",
    preset: str | None = None,
) -> Result:
    """`watchers` are callbacks that are not saved. A trial's report links to `sweep_page`.

    `preset` takes the place of the experiment's own.
    """
    ranks, writer = current_ranks(), None
    with ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore"))  # Divergence gets one message of ours.
        warned = stack.enter_context(collected_warnings(show=True))
        if not self_contained(given):
            stack.enter_context(_seeded_global_generator(backend_of(given).rng_seed))
        board = TensorBoard(out) if given.tensorboard else None
        if out and ranks.rank == 0:
            writer = RunWriter(RunDirectory(Path(out)), resume, warned, sweep_page)
            stack.enter_context(writer)
            _note_changed_kinds(given, writer.checkpoint, Path(out))
        checkpoint = ranks.broadcast(writer.checkpoint if writer else None)

        train, run = set_up(given, checkpoint, preset)
        stack.enter_context(run.model.root.context.device.running())
        if writer:
            with _seeded_global_generator(0):  # A user's __init__ may draw from it.
                check_reopens(run.model)
            writer.begin(saved_settings(train), derived_fields(given), run, train.callbacks)
        if checkpoint:
            checkpoint.restore(run, train.callbacks)
            _reconsider_early_stop(train, run, checkpoint.content["settings"])
            log.info(f"Resuming after step {run.step:,}, with {run.epoch} epochs done.")
        elif train.gradient_check:
            _check_gradients(run, writer)

        more: list[Callback] = [*watchers]
        if train.refit:
            more.append(NoteFirstStates(train.callbacks))
        if train.patience:
            more.append(EarlyStopping(train.patience))
        if board and ranks.rank == 0:
            more.append(board)
        _fit(run, train.callbacks, more, writer.save_checkpoint if writer else None, out)
        result = evaluate(run, bool(train.calibrate), threshold_of(train))
        for advice in result.evaluation.advice:
            warn(advice)
        if writer:
            writer.save_model(result)
        if train.refit:
            _refit(train, run, result, writer, out)
        if writer:
            writer.complete(result)
        return result


class NoteFirstStates(Callback, abstract=True):
    """Keeps the state that each of the user's callbacks starts with, for the refit."""

    def __init__(self, callbacks: list[Callback]) -> None:
        self.callbacks = callbacks

    def on_start(self, run: Run) -> None:
        if run.start.callbacks is None:
            run.start.callbacks = copy.deepcopy([each.get_state() for each in self.callbacks])


def _refit(
    train: Train, scored: Run, result: Result, writer: RunWriter | None, out: Folder | None
) -> None:
    run = set_up_refit(train, scored)
    log.info(f"Refitting on all {len(run.data.rows['train']):,} rows.")
    for callback, state in zip(train.callbacks, scored.start.callbacks or [], strict=True):
        callback.set_state(state)
    if checkpoint := current_ranks().broadcast(writer.refit_checkpoint() if writer else None):
        checkpoint.restore(run, train.callbacks)
    try:
        save = (lambda: writer.save_refit(run)) if writer else None
        _fit(run, train.callbacks, [StopRefit(scored)], save, out)
    except Diverged as error:
        kept = " The model from before the refit is saved." if writer else ""
        raise ExperimentFailed(f"In the refit: {error}{kept}") from None
    log.info(f"The refit ended with epoch {run.epoch}.")
    run.restore_best()
    predictor = predictor_of(run)
    predictor.intervals = result.predictor.intervals
    predictor.background = pick_background(predictor, run.data)
    result.predictor, result.refit = predictor, True
    if writer:
        writer.save_model(result)


def _reconsider_early_stop(train: Train, run: Run, before: dict[str, Any]) -> None:
    """A run whose patience ran out goes on if it now has more, or no limit."""
    waited = run.epoch - run.best_epoch
    if not before["patience"] or waited < before["patience"]:
        return
    if not train.patience or waited < train.patience:
        run.go_on()
    elif run.epochs > before["epochs"]:
        warn(f"The run stopped early, after epoch {run.epoch}. To go on, set patience=null too.")


def _note_changed_kinds(train: Train, checkpoint: Checkpoint | None, out: Path) -> None:
    if checkpoint and isinstance(train.dataset, Table):
        saved = checkpoint.content
        if is_released_table(saved["settings"]["dataset"]):
            saved["kept_kinds"] = changed_kinds(train.dataset, out)


def _fit(
    run: Run,
    users: list[Callback],
    more: list[Callback],
    save: Callable[[], None] | None,
    out: Folder | None,
) -> None:
    """Runs the epochs that are left, with progress, checkpoints and a clean stop on a signal."""
    ranks, callbacks = current_ranks(), [KeepBest(), *users, *more]
    with ExitStack() as stack:
        if log.isEnabledFor(logging.INFO) and ranks.rank == 0:
            callbacks.append(stack.enter_context(Progress()))
        if save:
            callbacks.append(stack.enter_context(Checkpointer(save)))
        if out:  # It comes last, so that every other callback has seen the step at which it stops.
            callbacks.append(stack.enter_context(StopOnSignal(ranks, RunDirectory(Path(out)))))
        stepping = [each for each in callbacks if type(each).on_step is not Callback.on_step]
        on_step: list[Any] = [each.on_step for each in stepping]
        if set(users) & set(stepping):
            on_step.append(Run.follow_settings)
            for member in run.members:
                member.watched = True
        run.loop(callbacks, on_step)


def _check_gradients(run: Run, writer: RunWriter | None) -> None:
    from nnframe.gradcheck import check_model
    from nnframe.gradcheck.points import ROWS

    rows = run.members[0].train_rows[:ROWS]
    report = check_model(run.model, run.data.inputs(rows), filled(run.members[0].targets[rows]))
    if writer:
        writer.record["gradient_check"] = report.to_dict()
    if not report.passed:
        findings = "\n".join(finding.message for finding in report.findings)
        raise ExperimentFailed(
            f"{report.table()}\n\n{findings}\n\nThe gradient check failed, so nothing was trained."
        )
    log.info(report.summary())


@contextmanager
def _seeded_global_generator(seed: int) -> Iterator[None]:
    """Seeds NumPy's global generator, for users' code that draws from it. Then it puts it back."""
    before = np.random.get_state()
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        np.random.set_state(before)
