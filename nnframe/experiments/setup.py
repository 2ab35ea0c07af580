"""From a ready `Train` to a `Run`: the members, their rows, and their first weights."""

import copy
import dataclasses
import logging
from typing import TYPE_CHECKING

from nnframe.backends import CPU
from nnframe.errors import SettingError
from nnframe.experiments.member import Member
from nnframe.experiments.model_experiment import build_for, targets_for
from nnframe.experiments.ranks import Ranks
from nnframe.experiments.run import Run
from nnframe.model import MLP
from nnframe.model.state import blank_copy, get_weights, has_users_code, holders

if TYPE_CHECKING:
    from nnframe.experiments.train import Train

log = logging.getLogger("nnframe")

MIN_FOLDS = 5  # So that the members of a small ensemble still train on most of the rows.


def set_up(train: "Train", ranks: Ranks, fresh: bool) -> Run:
    """`fresh` says that the model was built for this run, so that it may be built again."""
    assert train.dataset and train.model and train.backend and train.ensemble and train.epochs
    data, model, backend, count = train.dataset.data, train.model, train.backend, train.ensemble
    if not len(data.rows["train"]):
        raise SettingError("has no training rows. Add rows, or lower batch_size.", ("dataset",))
    y = targets_for(model, data)
    if count == 1:
        rows = data.rows["train"], data.rows["validation"]
        member = Member(model, data, y, rows, backend, ranks)
        return Run([member], data, train.epochs, member.take_step)

    from nnframe.experiments.crew import Crew

    # Users' code may share state, and MPI's calls must come in one order: then members take turns.
    together = fresh and ranks.size == 1 and not has_users_code(model)
    threads = min(backend.thread_count, count) if together else 1
    members = []
    for i, rows in enumerate(data.folds(max(count, MIN_FOLDS))[:count]):
        own = _backend_of(
            i, backend, max(backend.thread_count // threads, 1) if together else backend.threads
        )
        twin = model if i == 0 else blank_copy(model) if fresh else copy.deepcopy(model)
        if fresh:
            build_for(twin, data, own)
        members.append(Member(twin, data, y, rows, own, ranks))
    return Run(members, data, train.epochs, Crew(members, threads).advance)


def _backend_of(member: int, backend: CPU, threads: int | None) -> CPU:
    seed = (
        int(backend.generator(f"member {member}").integers(2**32)) if member else backend.rng_seed
    )
    return dataclasses.replace(backend, rng_seed=seed, threads=threads)


def take_weights(models: list[MLP], sources: list[MLP]) -> None:
    """Starts the models from saved ones, wherever a name and a shape agree."""
    for i, model in enumerate(models):
        saved, own = get_weights(sources[i % len(sources)]), holders(model)
        taken = [
            name for name in own if name in saved and saved[name].shape == own[name].value.shape
        ]
        if not taken:
            raise SettingError(
                "none of that model's weights fits this one. Use the same layers.", ("init_from",)
            )
        for name in taken:
            own[name].value = saved[name]
    if left := [name for name in own if name not in taken]:
        log.info(f"init_from has nothing that fits {', '.join(left)}: these start afresh.")
