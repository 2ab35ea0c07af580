"""One step of a rule: clipping, decay, dense and sparse gradients, constraints and float16."""

import dis
import itertools
import math
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from nnframe.backends.numpy_ops import NumpyOps
from nnframe.component import declares
from nnframe.constraints import Constraint
from nnframe.errors import NNFrameError
from nnframe.parameter import Parameter, SparseRows, Store, add_rows, contiguous_runs

Tables = dict[str, np.ndarray]
Feed = tuple[np.ndarray, np.ndarray]  # An array on a tape, and what it is to hold in each step.


class RuleState:
    """What a rule keeps from step to step. Each slot is a flat array, laid out like its store."""

    def __init__(self) -> None:
        self.flat: dict[tuple[Store, str], np.ndarray] = {}
        self.stepped: dict[Parameter, None] = {}
        self.last_rate = math.nan
        self.ops = NumpyOps()  # These are the ops of the parameter that is being stepped.
        self.variables: dict[Any, np.ndarray] = {}

    def variable(self, key: Any, value: float) -> Any:
        """A number that changes from step to step, in an array that a tape reads each time."""
        if key not in self.variables:
            self.variables[key] = np.zeros(())
        self.variables[key][()] = value
        return self.variables[key]

    def flat_slots(self, store: Store, names: Sequence[str]) -> list[np.ndarray]:
        for name in names:
            if (store, name) not in self.flat:
                self.flat[store, name] = store.zeros()
        return [self.flat[store, name] for name in names]

    def slots(self, parameter: Parameter, names: Sequence[str]) -> list[np.ndarray]:
        self.stepped[parameter] = None
        return [parameter.part_of(flat) for flat in self.flat_slots(parameter.store, names)]


class ParameterGroup(NamedTuple):
    """What one call of a rule's formula works on."""

    first: Parameter
    w: np.ndarray
    g: np.ndarray
    slots: list[np.ndarray]


class Updater:
    """Steps one `LearningRule` over some parameters, from the gradients that they hold."""

    def __init__(self, rule: Any, parameters: Sequence[Parameter]) -> None:
        self.rule, self.parameters = rule, parameters
        self.to_finish = [p for p in parameters if p.constraint or p.array is not p.master]
        excluded = rule.exclude_from_weight_decay
        self.undecayed = {p for p in parameters if p.name.rpartition(".")[2] in excluded}
        self.ops_only = False  # Whether a tape holds the ops of `step`, and not a call of it.
        self.rates = np.empty(0)  # These are the rates of the steps that `feeds` last prepared.
        self.dense: list[Parameter] = []
        self.groups: list[ParameterGroup] = []
        self.state: RuleState | None = None  # The groups' slots belong to it.

    def step(self) -> bool:
        """Returns whether any parameter had a gradient."""
        rule = self.rule
        dense = [p for p in self.parameters if p.current_grad is p.grad_buffer]
        sparse = self._sparse(dense) if len(dense) < len(self.parameters) else {}
        if not dense and not sparse:
            return False
        rate, state = rule.begin_step(), rule.rule_state
        if dense != self.dense or state is not self.state:
            self.dense, self.state, self.groups = dense, state, self._join(dense)
        groups = self.groups
        if sparse:
            gathered = [self._gather(p, grad) for p, grad in sparse.items()]
            groups = groups + gathered
        decay = 0.0 if rule.decoupled_decay else rule.weight_decay
        if rule.clip_value or rule.clip_norm or decay:
            groups = self._adjusted(groups, decay)

        for first, w, g, slots in groups:
            state.ops, own_rate = first.store.ops, rate * float(first.learning_rate_factor)
            if self.ops_only:  # Each factor's rate is a variable, which `feeds` fills.
                own_rate = state.variable(first.learning_rate_factor, own_rate)
            if first in self.undecayed:
                self._step_without_decay(w, g, own_rate, slots)
            elif rule.global_step > 2 or declares(rule, "self_contained"):
                rule.step(w, g, own_rate, *slots)
            else:
                _step_and_check(rule, w, g, own_rate, slots)

        if sparse:
            for p, w, _, slots in gathered:
                for whole, rows in zip([p.master, *self._slots(p)], [w, *slots], strict=True):
                    whole[sparse[p].indices] = rows
        for p in self.to_finish:
            if p.current_grad is not None:
                _finish(p, sparse[p].indices if p in sparse else ...)
        rule.global_step += 1
        state.last_rate = rate
        return True

    def record(self, ops: NumpyOps) -> bool:
        """`step`, while a tape records. If it is more than ops, the tape calls it as a whole."""
        plain = not any(p.constraint or isinstance(p.grad, SparseRows) for p in self.parameters)
        if not (plain and declares(self.rule, "_one_op")):
            return ops.call(self.step)
        self.ops_only = any(p.current_grad is not None for p in self.parameters)
        return self.step()

    def feeds(self, count: int) -> list[Feed]:
        """What the recorded ops need, to take the next `count` steps."""
        if not self.ops_only:
            return []
        tables: dict[Any, np.ndarray] = self.rule.upcoming(count)
        self.rates = tables.pop("learning_rate")
        factors = {group.first.learning_rate_factor for group in self.groups}
        tables |= {factor: self.rates * factor for factor in factors}
        return [(self.rule.rule_state.variables[key], table) for key, table in tables.items()]

    def count_replays(self, count: int) -> None:
        """The tape has taken the first `count` of those steps."""
        if self.ops_only and count:
            self.rule.global_step += count
            self.rule.rule_state.last_rate = float(self.rates[count - 1])

    def _step_without_decay(self, w: np.ndarray, g: np.ndarray, rate: float, slots: list) -> None:
        """A rule with decoupled decay reads the field, and so must see 0 there."""
        decay, self.rule.weight_decay = self.rule.weight_decay, 0.0
        try:
            self.rule.step(w, g, rate, *slots)
        finally:
            self.rule.weight_decay = decay

    def _slots(self, p: Parameter) -> list[np.ndarray]:
        return self.rule.rule_state.slots(p, self.rule.get_slot_names())

    def _sparse(self, dense: list[Parameter]) -> dict[Parameter, SparseRows]:
        """The gradients to step row by row. A rule that is not lazy gets them in `dense`."""
        sparse = {p: p.grad for p in self.parameters if isinstance(p.current_grad, SparseRows)}
        if self.rule.lazy:
            return {p: grad.summed() for p, grad in sparse.items()}
        for p, grad in sparse.items():
            p.grad_buffer[...] = 0
            add_rows(p.grad_buffer, grad.indices, grad.values)
            dense.append(p)
        return {}

    def _join(self, dense: list[Parameter]) -> list[ParameterGroup]:
        groups = [ParameterGroup(p, p.master, p.grad_buffer, self._slots(p)) for p in dense]
        if not declares(self.rule, "elementwise"):
            return groups

        def alike(a: Parameter, b: Parameter) -> bool:
            same_decay = (a in self.undecayed) == (b in self.undecayed)
            return same_decay and a.learning_rate_factor == b.learning_rate_factor

        groups = []
        for p, span in contiguous_runs(dense, alike):
            slots = self.rule.rule_state.flat_slots(p.store, self.rule.get_slot_names())
            flat = [array[span] for array in (p.store.values, p.store.grads, *slots)]
            groups.append(ParameterGroup(p, flat[0], flat[1], flat[2:]))
        return groups

    def _gather(self, p: Parameter, grad: SparseRows) -> ParameterGroup:
        slots = [slot.take(grad.indices, axis=0) for slot in self._slots(p)]
        return ParameterGroup(p, p.master.take(grad.indices, axis=0), grad.values, slots)

    def _adjusted(self, groups: list[ParameterGroup], decay: float) -> list[ParameterGroup]:
        """The groups with new gradients: clipped by value, then by norm, and with decay added."""
        limit, max_norm = self.rule.clip_value or math.inf, self.rule.clip_norm or math.inf
        copies = [group._replace(g=np.empty_like(group.g)) for group in groups]
        squares = None
        if self.rule.clip_norm:
            squares = np.zeros(len(groups))
            for i, (first, w, g, _) in enumerate(groups):
                if self.rule.clip_value:
                    first.store.ops.adjust(g, w, limit, None, math.inf, 0.0, g := copies[i].g)
                first.store.ops.sum_squares(g, squares[i : i + 1])
        for (first, w, g, _), copy in zip(groups, copies, strict=True):
            own_decay = 0.0 if first in self.undecayed else decay
            first.store.ops.adjust(g, w, limit, squares, max_norm, own_decay, copy.g)
        return copies


def _step_and_check(rule: Any, w: np.ndarray, g: np.ndarray, rate: float, slots: list) -> None:
    """Refuses a formula that makes a new array where it must change the one that it was given."""
    code = getattr(rule.step, "__code__", None)
    names = code.co_varnames[1 : code.co_argcount] if code else ()
    arrays = dict(zip(rule.get_slot_names(), slots, strict=True))
    arrays |= zip(names, [w, None, None, *slots], strict=False)
    before = {name: array.copy() for name, array in arrays.items() if array is not None}
    result = rule.step(w, g, rate, *slots)
    suspects = _rebound_names(code) if code else set()
    if np.shape(result) == w.shape and result is not None and not np.may_share_memory(result, w):
        suspects.update(names[:1])
    for name in sorted(suspects & before.keys()):
        if rate and g.any() and np.array_equal(before[name], arrays[name]):
            raise NNFrameError(
                f"{type(rule).__name__}.step leaves {name} as it was: a new array is lost, whether "
                f"it is assigned or returned. Change it in place, as in {name} -= ... or "
                f"{name}[...] = ..."
            )


def _rebound_names(code: CodeType) -> set[str]:
    """The variables that a function assigns a new array to. A call may only be making a view."""
    views = {"reshape", "ravel", "view"}.intersection(code.co_names)
    return {
        store.argrepr.partition(",")[0]
        for last, store in itertools.pairwise(dis.get_instructions(code))
        if store.opname.startswith("STORE_FAST")
        if (last.opname == "BINARY_OP" and not last.argrepr.endswith("="))
        or (last.opname.startswith("CALL") and not views)
    }


def _finish(p: Parameter, rows: Any) -> None:
    if isinstance(p.constraint, Constraint) and p.constraint.by_row():
        p.master[rows] = p.constraint(p.master[rows])
    elif p.constraint:
        allowed = p.checked(p.constraint(p.master.copy()), "constraint's result")
        p.master[rows] = allowed[rows]
    p.round(rows)


def no_gradients(parameters: Sequence[Parameter]) -> NNFrameError:
    """The error for a step in which none of these trainable parameters could move."""
    if not parameters:
        return NNFrameError("No trainable variables: there is no parameter, or all are frozen.")
    return NNFrameError(
        f"No gradients provided for any variable: {', '.join(p.name for p in parameters)}. "
        "The cost does not reach them, or their layer's bprop sets no grad."
    )
