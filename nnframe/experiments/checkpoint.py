"""All that a run needs to go on as if it had never stopped."""

import os
from typing import Any, NamedTuple

import numpy as np

from nnframe.component.writer import has_users_code
from nnframe.config.paths import flatten
from nnframe.experiments.callbacks import Callback
from nnframe.experiments.run import Run
from nnframe.model.state import Tensors

MAY_CHANGE = ("epochs", "backend.threads", "backend.kernels", "tensorboard")


class Checkpoint(NamedTuple):
    tensors: Tensors
    content: dict[str, Any]

    @classmethod
    def of(cls, run: Run, callbacks: list[Callback], **more: Any) -> "Checkpoint":
        tensors, progress = run._get_state()
        generator: Any = None
        if has_users_code([run.model, callbacks]):
            generator = np.random.get_state(legacy=False)
            generator["state"]["key"] = generator["state"]["key"].tolist()
        states = [callback.get_state() for callback in callbacks]
        return cls(
            tensors, {"run": progress, "callbacks": states, "global_generator": generator} | more
        )

    def restore(self, run: Run, callbacks: list[Callback]) -> None:
        run._set_state(self.tensors, self.content["run"])
        for callback, state in zip(callbacks, self.content["callbacks"], strict=True):
            callback.set_state(state)
        if self.content["global_generator"]:
            np.random.set_state(self.content["global_generator"])

    def epochs_begun(self) -> int:
        progress = self.content["run"]
        return len(progress["history"]) + any(m["steps_taken"] for m in progress["members"])

    def changes(self, settings: dict[str, Any], hashes: dict[str, str]) -> list[str]:
        """How these settings and this data differ from those that were saved.

        The data is judged by its hashes, so a file may move. A field that only a later release has
        is no change, but a component that was not there is.
        """
        before, now = flatten(self.content["settings"]), flatten(settings)
        same_data = self.content["hashes"] == hashes
        changes = [
            f"{key} was {before.get(key)!r}, and is now {now.get(key)!r}"
            for key in dict.fromkeys([*before, *(key for key in now if key.endswith(".type"))])
            if before.get(key) != now.get(key) and key not in MAY_CHANGE
            if not (same_data and key.startswith("dataset."))
        ]
        if not same_data:
            files = [v for key, v in now.items() if key.startswith("dataset.") and _is_file(v)]
            changes.insert(
                0, f"the data in {' or '.join(files) or 'the dataset'} is not what it was"
            )
        return changes


def _is_file(value: object) -> bool:
    return isinstance(value, str) and os.path.isabs(value)
