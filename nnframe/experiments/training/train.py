"""Training."""

import copy
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np

from nnframe.component import Count, Range
from nnframe.component.writer import self_contained
from nnframe.errors import ExperimentFailed, NNFrameError
from nnframe.experiments.base import Folder
from nnframe.experiments.model_experiment import ModelExperiment
from nnframe.experiments.ranks import current_ranks
from nnframe.experiments.training.callbacks import (
    Callback,
    EarlyStopping,
    KeepBest,
    StopOnSignal,
    StopRefit,
)
from nnframe.experiments.training.checkpoint import Checkpointer
from nnframe.experiments.training.divergence import diagnose
from nnframe.experiments.training.member import NotFinite
from nnframe.experiments.training.progress import Progress
from nnframe.experiments.training.result import Result, conclude
from nnframe.experiments.training.run import Run
from nnframe.experiments.training.run_writer import RunWriter
from nnframe.experiments.training.setup import set_up, set_up_refit
from nnframe.experiments.training.tensorboard import TensorBoard
from nnframe.model import MLP
from nnframe.model.state import blank_copy, get_weights, set_weights
from nnframe.predictor import Predictor
from nnframe.storage.run_directory import RunDirectory

log = logging.getLogger("nnframe")


@dataclass
class Train(ModelExperiment, builtin=True):
    """Checks a model's gradients, trains it, keeps its best epoch, and scores that.

    A model that is already initialized goes on from where it is. The default model for a table
    brings its own defaults for `epochs`, `batch_size`, `ensemble`, `monitor` and `calibrate`.

    Attributes:
        epochs: Passes over the training rows; 20 by default.
        patience: Stops after this many epochs without a better one. By default, never.
        monitor: What makes an epoch the best: the validation `cost` (the default), or a metric.
        ensemble: How many models to train and average, each validated on another part of the rows.
        calibrate: Whether to fit the probabilities' temperature on the validation rows.
        refit: Whether to train the model again on every row, test rows too, once it is scored. It
            is the default for the default model under a time split.
        gradient_check: Whether to check the gradients first. A failure stops the run.
        init_from: A model file or run directory whose weights to start from. Without `model`, its
            layers are taken too.
        callbacks: Your own hooks.
        tensorboard: Whether to write event files too, in the run directory's `tensorboard`.
    """

    epochs: Count | None = None
    _: KW_ONLY
    patience: Count | None = None
    monitor: str | None = None
    ensemble: Annotated[int, Range(1, 1000, "[]")] | None = None
    calibrate: bool | None = None
    gradient_check: bool = True
    init_from: Path | None = None
    callbacks: list[Callback] = field(default_factory=list)
    tensorboard: bool = False
    refit: bool | None = None

    def run(self, out: Folder | None = None) -> Result:
        """Trains. With a run directory it saves as it goes, and can be resumed."""
        return self._carry_out(out or self.out, resume=False)

    def resume(self, out: Folder | None = None) -> Result:
        """Goes on from the directory's last checkpoint, to the bytes of a run never stopped."""
        if not (out := out or self.out):
            raise NNFrameError("resume needs the run directory: pass it, or set out=.")
        return self._carry_out(out, resume=True)

    def _carry_out(
        self,
        out: Folder | None,
        resume: bool,
        watchers: Sequence[Callback] = (),
        no_plots: str = "",
    ) -> Result:
        """`watchers` are callbacks that are not saved; `no_plots` is why the report has none."""
        ranks = current_ranks()
        with ExitStack() as stack:
            stack.enter_context(np.errstate(all="ignore"))  # Divergence gets one message of ours.
            if not self_contained(self):
                stack.enter_context(_global_generator(self.seed or 0))
            board = TensorBoard(out) if self.tensorboard else None
            writer = None
            if out and ranks.rank == 0:
                writer = RunWriter(RunDirectory(Path(out)), resume, no_plots)
                stack.enter_context(writer)
            checkpoint = ranks.broadcast(writer.checkpoint if writer else None)

            train, run = set_up(self, checkpoint)
            stack.enter_context(run.model.backend._running())
            blank = blank_copy(run.model) if train.refit else None
            first_states = copy.deepcopy([callback.get_state() for callback in self.callbacks])
            if writer:
                writer.begin(train._settings(), run, self.callbacks)
            if checkpoint:
                checkpoint.restore(run, self.callbacks)
                log.info(f"Resuming after step {run.step:,}, with {run.epoch} epochs done.")
            elif self.gradient_check:
                _check_gradients(run, writer)

            callbacks: list[Callback] = [KeepBest(), *self.callbacks, *watchers]
            if self.patience:
                callbacks.append(EarlyStopping(self.patience))
            if board and ranks.rank == 0:
                callbacks.append(stack.enter_context(board))
            try:
                _fit(run, callbacks, writer.save_checkpoint if writer else None, out)
                result = conclude(run, bool(train.calibrate))
            except NotFinite as failure:
                raise diagnose(run, failure) from None
            if blank:
                for callback, state in zip(self.callbacks, first_states, strict=True):
                    callback.set_state(state)
                result.predictor, result.refit = _refit(train, blank, run, writer, out), True
            if writer:
                writer.complete(result)
            if blank:  # The given model is trained in place.
                set_weights(run.model, get_weights(result.predictor.models[0]))
            return result


def _refit(
    train: Train, model: MLP, scored: Run, writer: RunWriter | None, out: Folder | None
) -> Predictor:
    run = set_up_refit(train, model, scored)
    rows = len(run._data.rows["train"])
    log.info(f"Refitting on all {rows:,} rows.")
    if checkpoint := current_ranks().broadcast(writer and writer.refit_checkpoint()):
        checkpoint.restore(run, train.callbacks)
    try:
        save = (lambda: writer.save_refit(run)) if writer else None
        _fit(run, [KeepBest(), *train.callbacks, StopRefit(scored)], save, out)
    except NotFinite as failure:
        raise ExperimentFailed(f"In the refit: {diagnose(run, failure)}") from None
    log.info(f"The refit ended with epoch {run.epoch}.")
    return Predictor(run.models, run._data.encoder, run._data.target)


def _fit(
    run: Run, callbacks: list[Callback], save: Callable[[], None] | None, out: Folder | None
) -> None:
    """Runs the epochs that are left, with progress, checkpoints and a clean stop on a signal."""
    ranks, callbacks = current_ranks(), list(callbacks)
    with ExitStack() as stack:
        if log.isEnabledFor(logging.INFO) and ranks.rank == 0:
            callbacks.append(stack.enter_context(Progress()))
        if save:
            callbacks.append(stack.enter_context(Checkpointer(save)))
        if out:  # Last, so that every other callback has seen the step at which it stops.
            callbacks.append(stack.enter_context(StopOnSignal(ranks, RunDirectory(Path(out)))))
        _loop(run, callbacks)


def _loop(run: Run, callbacks: list[Callback]) -> None:
    on_step = [each.on_step for each in callbacks if type(each).on_step is not Callback.on_step]
    for callback in callbacks:
        callback.on_start(run)
    while run._unfinished():
        run._begin_epoch()
        while run._longest.steps_taken < run.epoch_steps:
            run._advance()
            for hook in on_step:
                hook(run)
        run._end_epoch()
        for callback in callbacks:
            callback.on_epoch(run)
    for callback in callbacks:
        callback.on_end(run)


def _check_gradients(run: Run, writer: RunWriter | None) -> None:
    from nnframe.gradcheck import check_model
    from nnframe.gradcheck.points import ROWS

    member = run._members[0]
    rows = member.train_rows[:ROWS]
    report = check_model(run.model, run._data.inputs(rows), member.y.source[rows])
    if writer:
        writer.record["gradient_check"] = report.to_dict()
    if not report.passed:
        findings = "\n".join(finding.message for finding in report.findings)
        raise ExperimentFailed(
            f"{report.table()}\n\n{findings}\n\nThe gradient check failed, so nothing was trained."
        )
    log.info(report.summary())


@contextmanager
def _global_generator(seed: int) -> Iterator[None]:
    """Seeds NumPy's global generator, for users' code that draws from it; then puts it back."""
    before = np.random.get_state()
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        np.random.set_state(before)
