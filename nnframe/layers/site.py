"""What the layers of one model share while they are built."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nnframe.backends import CPU
from nnframe.backends.memory import check_fits
from nnframe.errors import NNFrameError

if TYPE_CHECKING:
    from nnframe.layers.base import Layer


@dataclass
class Site:
    backend: CPU
    nout: int | None = None  # How many outputs the targets need, if that is known.
    budget: int | None = None  # When loading: how many numbers the file holds.
    rank: int = 0  # Among the processes that train the model together.
    reserved: int = 0
    paths: dict["Layer", str] = field(default_factory=dict)

    def enter(self, layer: "Layer", path: str) -> None:
        if layer in self.paths:
            raise NNFrameError(
                f"holds one {type(layer).__name__} twice, as {self.paths[layer]} and as {path}. "
                "Make a new layer for each place."
            )
        self.paths[layer] = path

    def reserve(self, count: int) -> None:
        """Refuses parameters for which there is no room, before they are allocated."""
        self.reserved += count
        if self.budget is not None and self.reserved > self.budget:
            raise NNFrameError(f"declares more weights than the file holds ({self.budget:,}).")
        copies = 3  # The value, and the float64 array that it is drawn in.
        check_fits(
            self.reserved * copies * self.backend._work_dtype.itemsize,
            f"brings the model to {self.reserved:,} parameters; building it",
            "Make the layer smaller.",
        )
