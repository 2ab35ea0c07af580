from typing import Self

from numpy import ndarray as Array

def can_run(isa: str, bfloat16: bool = False, /) -> bool: ...

class Ops:
    def __new__(cls, isa: str, threads: int, bfloat16: bool, /) -> Self: ...
    def activate(self, z: Array, activation: int, y: Array, /) -> None: ...
    def activate_grad(self, saved: Array, dy: Array, activation: int, dz: Array, /) -> None: ...
    def adam(
        self,
        w: Array,
        g: Array,
        m: Array,
        v: Array,
        alpha: float,
        beta1: float,
        beta2: float,
        epsilon: float,
        nesterov: bool,
        /,
    ) -> None: ...
    def dense(
        self,
        x: Array,
        w: Array,
        b: Array | None,
        activation: int,
        scale: float,
        z: Array | None,
        y: Array,
        /,
    ) -> None: ...
    def dense_grad(
        self,
        x: Array,
        w: Array,
        dz: Array,
        scale: float,
        dw: Array | None,
        db: Array | None,
        dx: Array | None,
        /,
    ) -> None: ...
    def dot(self, a: Array, b: Array, /) -> float: ...
    def dropout(self, x: Array, rate: float, seed: int, y: Array, /) -> None: ...
    def gather(self, source: Array, index: Array, out: Array, /) -> None: ...
    def gather_scaled(self, source: Array, index: Array, scale: float, out: Array, /) -> None: ...
    def scale_rows(self, x: Array, factors: Array, out: Array, /) -> None: ...
    def sgd(
        self, w: Array, g: Array, s: Array | None, rate: float, momentum: float, nesterov: bool, /
    ) -> None: ...
    def softmax_cross_entropy(
        self,
        logits: Array,
        labels: Array,
        class_weights: Array | None,
        smoothing: float,
        losses: Array,
        slopes: Array,
        /,
    ) -> None: ...
