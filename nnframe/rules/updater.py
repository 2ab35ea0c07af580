"""One step of a rule: clipping, decay, dense and sparse gradients, constraints and float16."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnframe.constraints import Constraint
from nnframe.errors import NNFrameError, brief
from nnframe.parameter import Parameter, SparseRows, stretches

if TYPE_CHECKING:
    from nnframe.rules.base import LearningRule


class Piece(NamedTuple):
    """What one call of a rule's formula works on."""

    first: Parameter
    w: np.ndarray
    g: np.ndarray
    slots: list[np.ndarray]


class Updater:
    """Steps one rule over a fixed list of parameters, from the gradients that they hold."""

    def __init__(self, rule: "LearningRule", parameters: Sequence[Parameter]) -> None:
        self.rule, self.parameters = rule, parameters
        self.to_finish = [p for p in parameters if p.constraint or p._data is not p._master]
        self.dense: list[Parameter] = []
        self.pieces: list[Piece] = []

    def step(self) -> bool:
        """Returns whether any parameter had a gradient."""
        rule = self.rule
        dense = [p for p in self.parameters if p._current is p._grad]
        sparse = self._sparse(dense) if len(dense) < len(self.parameters) else {}
        if not dense and not sparse:
            return False
        rate = rule._read("learning_rate")
        rule._begin_step()
        if dense != self.dense or not rule.global_step:
            self.dense, self.pieces = dense, self._join(dense)
        pieces = self.pieces
        if sparse:
            gathered = [self._gather(p, grad) for p, grad in sparse.items()]
            pieces = pieces + gathered
        if rule.clip_value or rule.clip_norm:
            pieces = self._clip(pieces)

        for first, w, g, slots in pieces:
            if rule.weight_decay and not rule._decoupled_decay:
                g = g + rule.weight_decay * w
            rule._ops = first._store.ops
            rule.step(w, g, rate * first.learning_rate_factor, *slots)

        if sparse:
            for p, w, _, slots in gathered:
                for whole, rows in zip([p._master, *rule._slots_of(p)], [w, *slots], strict=True):
                    whole[sparse[p].indices] = rows
        for p in self.to_finish:
            if p._current is not None:
                _finish(p, sparse[p].indices if p in sparse else ...)
        rule.global_step += 1
        rule._last_rate = rate
        return True

    def _sparse(self, dense: list[Parameter]) -> dict[Parameter, SparseRows]:
        """The gradients to step row by row. A rule that is not lazy gets them in `dense`."""
        sparse = {p: p._current for p in self.parameters if isinstance(p._current, SparseRows)}
        if self.rule.lazy:
            return {p: grad.summed() for p, grad in sparse.items()}
        for p, grad in sparse.items():
            p.grad = grad.to_dense(p.shape[0])
            dense.append(p)
        return {}

    def _join(self, dense: list[Parameter]) -> list[Piece]:
        rule = self.rule
        rule._stepped.update(dict.fromkeys(dense))
        if not rule._elementwise:
            return [Piece(p, p._master, p._grad, rule._slots_of(p)) for p in dense]
        pieces = []
        for p, span in stretches(
            dense, lambda a, b: a.learning_rate_factor == b.learning_rate_factor
        ):
            slots = [flat[span] for flat in rule._flat_slots(p._store)]
            pieces.append(Piece(p, p._store.values[span], p._store.grads[span], slots))
        return pieces

    def _gather(self, p: Parameter, grad: SparseRows) -> Piece:
        self.rule._stepped[p] = None
        slots = [slot.take(grad.indices, axis=0) for slot in self.rule._slots_of(p)]
        return Piece(p, p._master.take(grad.indices, axis=0), grad.values, slots)

    def _clip(self, pieces: list[Piece]) -> list[Piece]:
        if limit := self.rule.clip_value:
            pieces = [piece._replace(g=np.clip(piece.g, -limit, limit)) for piece in pieces]
        if limit := self.rule.clip_norm:
            norm = math.sqrt(sum(p._store.ops.dot(g.ravel(), g.ravel()) for p, _, g, _ in pieces))
            if norm > limit:
                pieces = [piece._replace(g=piece.g * (limit / norm)) for piece in pieces]
        return pieces


def _finish(p: Parameter, rows: Any) -> None:
    if isinstance(p.constraint, Constraint) and p.constraint.by_row():
        p._master[rows] = p.constraint(p._master[rows])
    elif p.constraint:
        allowed = p._checked(p.constraint(p._master.copy()), "constraint's result")
        p._master[rows] = allowed[rows]
    p._round(rows)


def check_parameters(parameters: Iterable[object]) -> list[Parameter]:
    """The trainable ones, of a list in which each must be a Parameter and stand once."""
    seen: dict[Parameter, None] = {}
    for p in parameters:
        if not isinstance(p, Parameter):
            raise TypeError(
                f"Only a Parameter can be trained, got {brief(p)}. Use Parameter(value)."
            )
        if p in seen:
            raise NNFrameError(
                f"{p.name} is listed twice. List it once, with its gradients summed."
            )
        seen[p] = None
    return [p for p in seen if p.trainable]


def check_pairs(pairs: Iterable[tuple[Any, Parameter]]) -> list[tuple[Any, Parameter]]:
    pairs = list(pairs)
    trainable = set(check_parameters(p for _, p in pairs))
    for grad, p in pairs:
        if isinstance(grad, SparseRows):
            p._check_rows(grad)
        elif grad is not None:
            p._checked(grad, "gradient")
    return [(grad, p) for grad, p in pairs if p in trainable]


def no_gradients(parameters: Sequence[Parameter]) -> NNFrameError:
    """The error for a step in which none of these trainable parameters could move."""
    if not parameters:
        return NNFrameError("No trainable variables: there is no parameter, or all are frozen.")
    return NNFrameError(
        f"No gradients provided for any variable: {', '.join(p.name for p in parameters)}. "
        "The cost does not reach them, or their layer's bprop sets no grad."
    )
