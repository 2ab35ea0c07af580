"""Many training steps in one native call."""

import math
import time
from typing import Any

from nnframe.component import builtin_types, self_contained
from nnframe.component.convert import components
from nnframe.rules import LearningRule, Schedule

SECONDS = 0.02  # A call takes about this long. Then progress, checkpoints and signals have a turn.


def fits_on_tape(member: Any) -> bool:
    """Whether no user's callback, transform or rule, and no other rank, has a part in a step."""
    if member.watched or member.augmenter or member.ranks.size > 1 or member.update.self_updating:
        return False
    rules = [updater.rule for updater in member.update.updaters]
    known = {*builtin_types(LearningRule).values(), *builtin_types(Schedule).values()}
    return self_contained(rules) and all(type(part) in known for part in components(rules))


class StepTape:
    """Records a `Member`'s step, from gathering the batch to the update, and repeats it.

    What differs between steps is fed from tables: the rows, their weights and the rules' numbers.
    So the bits do not depend on how the steps are divided among the calls.
    """

    def __init__(self, member: Any) -> None:
        self.member, self.updaters = member, member.update.updaters
        self.ops = member.passes.context.ops
        self.tape: Any = None
        self.step_seconds = SECONDS

    def advance(self, most: int) -> None:
        """Takes up to `most` steps, all on full batches."""
        start = time.perf_counter()
        if self.tape is None:
            count = 1
            self.tape = self.ops.record(lambda: self.member.step(self._record_update))
        else:
            count = min(most, math.ceil(SECONDS / self.step_seconds))
            self._repeat(count)
        self.step_seconds = (time.perf_counter() - start) / count

    def _record_update(self) -> bool:
        moved = [updater.record(self.ops) for updater in self.updaters]
        return any(moved)

    def _repeat(self, count: int) -> None:
        member, costs = self.member, list[float]()
        feeds = member.batcher.feeds(member.next_rows(count).reshape(count, -1))
        feeds += [feed for updater in self.updaters for feed in updater.feeds(count)]
        try:
            self.tape.repeat(count, feeds, costs)
        finally:
            for updater in self.updaters:
                updater.count_replays(len(costs))
            member.count_steps(costs, member.batch_size)
        if len(costs) < count:  # The tape stopped at a cost that is not finite.
            raise member.diverged(member.next_rows(1))
