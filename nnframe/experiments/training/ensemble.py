"""Trains an ensemble's members side by side, a core each."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from nnframe.experiments.training.member import Member

STRETCH = 32  # Steps that each member takes before the threads meet again.
TURN = 2  # Steps before a thread moves on, so that five members keep two cores busy to the end.


class Ensemble:
    """Members share nothing, so their results do not depend on which thread takes which step."""

    def __init__(self, members: list[Member], threads: int) -> None:
        self.members, self.threads = members, threads
        self.pool = ThreadPoolExecutor(threads)

    def advance(self) -> None:
        goal = max(member.steps_taken for member in self.members) + STRETCH
        waiting = deque((member, min(goal, member.epoch_steps)) for member in self.members)
        others = [self.pool.submit(self._work, waiting) for _ in range(self.threads - 1)]
        try:
            self._work(waiting)
        finally:
            for other in others:
                other.result()

    @np.errstate(all="ignore")
    def _work(self, waiting: deque[tuple[Member, int]]) -> None:
        while True:
            try:
                member, goal = waiting.popleft()
            except IndexError:
                return
            for _ in range(min(TURN, goal - member.steps_taken)):
                member.take_step()
            if member.steps_taken < goal:
                waiting.append((member, goal))
