from collections.abc import Callable
from typing import Any, Self

from numpy import ndarray as Array

def can_run(isa: str, bfloat16: bool = False, /) -> bool: ...

class Tape:
    def __new__(cls, work: Callable[[], object], /) -> Self: ...
    def play(self) -> Any: ...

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
        kept: float,
        alpha: float,
        beta1: float,
        beta2: float,
        epsilon: float,
        nesterov: bool,
        /,
    ) -> None: ...
    def average_pool(self, x: Array, window: Array, y: Array, /) -> None: ...
    def average_pool_grad(self, dy: Array, window: Array, dx: Array, /) -> None: ...
    def batch_norm(
        self,
        x: Array,
        mean: Array,
        variance: Array,
        gain: Array,
        bias: Array,
        epsilon: float,
        y: Array,
        /,
    ) -> None: ...
    def batch_norm_grad(
        self,
        x: Array,
        mean: Array,
        variance: Array,
        gain: Array,
        dy: Array,
        epsilon: float,
        own_moments: bool,
        dgain: Array | None,
        dbias: Array | None,
        dx: Array | None,
        /,
    ) -> None: ...
    def convolve(
        self,
        x: Array,
        w: Array,
        b: Array | None,
        window: Array,
        activation: int,
        z: Array | None,
        y: Array,
        /,
    ) -> None: ...
    def convolve_grad(
        self,
        x: Array,
        w: Array,
        saved: Array,
        dy: Array,
        window: Array,
        activation: int,
        dw: Array | None,
        db: Array | None,
        dx: Array | None,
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
    def dot_columns(self, a: Array, b: Array, out: Array, /) -> None: ...
    def dropout(self, x: Array, rate: float, seed: Array, y: Array, /) -> None: ...
    def embed_columns(
        self,
        x: Array,
        others: Array,
        columns: Array,
        sizes: Array,
        w: Array,
        rows: Array,
        y: Array,
        /,
    ) -> None: ...
    def embed_columns_grad(
        self, dy: Array, others: Array, dvectors: Array, dx: Array | None, /
    ) -> None: ...
    def gather(self, source: Array, index: Array, out: Array, /) -> None: ...
    def gather_scaled(self, source: Array, index: Array, scale: float, out: Array, /) -> None: ...
    def layer_norm(
        self, x: Array, gain: Array, bias: Array, epsilon: float, y: Array, /
    ) -> None: ...
    def layer_norm_grad(
        self,
        x: Array,
        gain: Array,
        dy: Array,
        epsilon: float,
        dgain: Array | None,
        dbias: Array | None,
        dx: Array | None,
        /,
    ) -> None: ...
    def max_pool(self, x: Array, window: Array, y: Array, /) -> None: ...
    def max_pool_grad(self, x: Array, dy: Array, window: Array, dx: Array, /) -> None: ...
    def moments(self, x: Array, mean: Array, variance: Array, /) -> None: ...
    def recur(
        self,
        x: Array,
        w: Array,
        b: Array,
        u: Array,
        ub: Array | None,
        real: Array,
        cell: int,
        before: Array | None,
        kept: Array | None,
        y: Array,
        /,
    ) -> None: ...
    def recur_grad(
        self,
        u: Array,
        real: Array,
        before: Array,
        kept: Array,
        dy: Array,
        cell: int,
        dzx: Array,
        dzh: Array | None,
        /,
    ) -> None: ...
    def piecewise_linear(
        self, x: Array, columns: Array, knots: Array, w: Array, places: Array, y: Array, /
    ) -> None: ...
    def piecewise_linear_grad(self, places: Array, dy: Array, nin: int, dw: Array, /) -> None: ...
    def scale_columns(self, x: Array, factors: Array, y: Array, /) -> None: ...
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
    def add(self, a: Array, b: Array, out: Array, /) -> None: ...
    def average_steps(
        self, labels: Array, step_losses: Array, losses: Array, slopes: Array, /
    ) -> None: ...
    def call(self, function: Callable[..., Any], /, *args: Any) -> Any: ...
    def copy_columns(
        self, x: Array, start: int, count: int, out_start: int, out: Array, /
    ) -> None: ...
    def elementwise_loss(
        self, y: Array, t: Array, kind: int, delta: float, losses: Array, slopes: Array, /
    ) -> None: ...
    def nonzero_steps(self, x: Array, real: Array, /) -> None: ...
    def round_to_half(self, x: Array, out: Array, /) -> None: ...
    def update_moments(
        self,
        mean: Array,
        variance: Array,
        count: int,
        decay: float,
        running_mean: Array,
        running_variance: Array,
        /,
    ) -> None: ...
