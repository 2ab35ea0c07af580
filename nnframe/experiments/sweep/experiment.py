"""The sweep, as an experiment file describes it."""

from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from nnframe.component import Count, Range
from nnframe.errors import NNFrameError, SettingError
from nnframe.experiments.base import Experiment, Folder
from nnframe.experiments.sweep.result import SweepResult
from nnframe.experiments.training.train import Train


@dataclass
class Sweep(Experiment, builtin=True):
    """Trains an experiment with many settings, in parallel, and ranks them on validation rows.

    A point is one value for each varied setting. A trial is one run of a point.

    Attributes:
        experiment: What to train.
        vary: For each key path in the experiment, a list of choices, or a range such as
            `{low: 1e-4, high: 1e-1, log: true}`.
        search: `grid` tries every combination; it is the default if there are only lists and no
            `points`. `random` draws points. `tpe` lets Optuna choose them, and prunes poor ones.
        points: How many to draw; 20 by default.
        seeds: Trials of each point, with consecutive seeds and the same split.
        folds: Cross-validates each point, `seeds` times, on this many folds.
        refit: Whether to train the winner again on every labelled row. By default the experiment's
            `refit` decides.
        metric: What ranks the points. By default the experiment's `monitor` if that is set, else
            the metric that its `threshold` is tuned for, and otherwise the first output's accuracy
            or rmse, or the cost if there is neither.
        workers: Trials at a time, which share out the cores. By default, one for each core.
        folder: What relative paths among the choices start from: by default, the file's folder.
    """

    experiment: Train
    vary: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    search: Literal["grid", "random", "tpe"] | None = None
    points: Count | None = None
    seeds: Count = 1
    folds: Annotated[int, Range(2)] | None = None
    refit: bool | None = None
    metric: str | None = None
    workers: Annotated[int, Range(1, 1024, "[]")] | None = None
    folder: Path = Path()

    def run(self, out: Folder | None = None) -> SweepResult:
        """Runs every trial. With a directory it keeps them, and can be resumed."""
        return self._run_sweep(out or self.out, resume=False)

    def resume(self, out: Folder | None = None) -> SweepResult:
        """Finishes the trials that were begun, and runs those that were not or were lost."""
        if not (out := out or self.out):
            raise NNFrameError("resume needs the sweep's directory: pass it, or set out=.")
        return self._run_sweep(out, resume=True)

    def _run_sweep(self, out: Folder | None, resume: bool) -> SweepResult:
        import tempfile

        from nnframe.experiments.sweep.coordinator import run_sweep
        from nnframe.experiments.sweep.plan import Plan
        from nnframe.experiments.sweep.worker import on_every_rank

        plan = Plan(self)
        if (self.refit or self.experiment.refit) and not out:
            raise SettingError("needs a directory to keep the model in. Give `out`.", ("refit",))
        with nullcontext(out) if out else tempfile.TemporaryDirectory() as folder:
            return on_every_rank(plan, lambda: run_sweep(plan, Path(folder), resume, bool(out)))
