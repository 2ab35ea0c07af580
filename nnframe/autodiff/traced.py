"""The array that stands in for NumPy's while a trace is open, and how it finds its rules."""

import dis
import inspect
import operator
import sys
import traceback
from collections.abc import Callable, Iterator
from copy import copy
from functools import lru_cache, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nnframe.autodiff.refusal import refusal
from nnframe.autodiff.tape import CURRENT_PASS, Scatter, active, overlap, refuse
from nnframe.autodiff.variable import Variable, View


class Rule(NamedTuple):
    group: str
    function: Callable[..., Any]  # Its signature says which arguments can be traced.


# The keys are names, such as "sum", "linalg.norm", "add.reduce" and "scipy.special.erf".
RULES: dict[str, Rule] = {}
METHODS: dict[str, Callable[..., Any]] = {}
OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//",
    "remainder": "%", "power": "**", "matmul": "@", "less": "<", "less_equal": "<=",
    "equal": "==", "not_equal": "!=", "greater_equal": ">=", "greater": ">",
}  # fmt: skip
INTO_PLAIN = (
    "Make that array with np.zeros_like(x, shape=...), which is traced, or make a new one, "
    "as in total = total + x."
)
OUT_OF_REACH = (
    "the gradient cannot reach another layer's weights, or an array kept from another call",
    "Pass arrays as inputs and outputs, give penalties to self.add_cost, read a parameter's value "
    "anew in each call, and share weights with nn.Shared.",
)


def add_rules(group: str, rules: dict[str, Callable[..., Any]]) -> None:
    RULES.update({name: Rule(group, function) for name, function in rules.items()})


def supported() -> dict[str, list[str]]:
    """The functions, methods and operators that can be traced, by group."""
    groups: dict[str, list[str]] = {}
    for name, rule in sorted(RULES.items()):
        groups.setdefault(rule.group, []).append(full_name(name))
    operators = [symbol for name, symbol in OPERATORS.items() if name in RULES]
    return groups | {"Methods": sorted(METHODS), "Operators": [*operators, "x[i]", "x[i] = y"]}


def full_name(name: str) -> str:
    return name if name.startswith("scipy.") else f"np.{name}"


def shortcut(name: str, method: str) -> Callable[[Any, Any], Any]:
    """An operator that goes straight to its rule, and so saves NumPy's dispatch."""
    general, reflected = getattr(NDArrayOperatorsMixin, method), method.startswith("__r")

    def operate(self: Any, other: Any) -> Any:
        if type(other) not in ORDINARY or not self.__variable__.tape.open:
            return general(self, other)
        rule = RULES[name].function
        return rule(other, self) if reflected else rule(self, other)

    return operate


class Traced(NDArrayOperatorsMixin):
    """An array whose uses are recorded. Once its trace has ended, it acts as a plain array.

    It is no subclass of `ndarray`, so compiled code can get at its numbers only by asking.
    """

    __slots__ = ("__variable__",)  # A protocol for this package: nothing here looks like `.data`.

    def __init__(self, variable: Variable) -> None:
        self.__variable__ = variable

    shape = property(lambda self: self.__variable__.value.shape)
    dtype = property(lambda self: self.__variable__.value.dtype)
    ndim = property(lambda self: self.__variable__.value.ndim)
    size = property(lambda self: self.__variable__.value.size)
    itemsize = property(lambda self: self.__variable__.value.itemsize)
    nbytes = property(lambda self: self.__variable__.value.nbytes)
    T = property(lambda self: np.transpose(self))
    mT = property(lambda self: np.swapaxes(self, -1, -2))
    __add__, __radd__ = shortcut("add", "__add__"), shortcut("add", "__radd__")
    __sub__, __rsub__ = shortcut("subtract", "__sub__"), shortcut("subtract", "__rsub__")
    __mul__, __rmul__ = shortcut("multiply", "__mul__"), shortcut("multiply", "__rmul__")
    __truediv__ = shortcut("divide", "__truediv__")
    __rtruediv__ = shortcut("divide", "__rtruediv__")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        name = ufunc_name(ufunc, method)
        if not kwargs and self.__variable__.tape.open and name in RULES:
            return RULES[name].function(*inputs)
        unshared = sys.getrefcount(inputs[0]) == UNSHARED and in_operator(calling_frame())
        out = kwargs.get("out", (None,))[0]
        if isinstance(out, Traced) and isinstance(out.__variable__.value, np.generic):
            out = None  # NumPy's scalars cannot change, so `s += 1` makes a new one.
            del kwargs["out"]
        if not (self._is_traced() or any(map(variable_of, inputs))):
            if isinstance(out, Traced) and out.__variable__.base.borrowed:
                out.__variable__.move()
            return getattr(ufunc, method)(*settled(inputs), **settled(kwargs))
        if out is None or name not in RULES:
            return dispatch(name, inputs, kwargs)
        if unshared and out is inputs[0] and type(out) is np.ndarray and out.base is None:
            # Python binds the only name of this plain array to what `total += x` returns.
            out = wrap(out) if out.dtype.kind == "f" else out
        del kwargs["out"]
        return compute_into(out, name, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not self._is_traced():
            return function(*settled(args), **settled(kwargs))
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return dispatch(name, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"An array has no attribute {name!r}.")
        if not self._is_traced():
            return getattr(settled(self), name)
        if name in METHODS:
            return partial(call, f"the method {name}", METHODS[name], self)
        if name not in ("item", "tolist"):
            refuse(f"the array's .{name} has no derived gradient")
        return getattr(self._as_number(f".{name}()"), name)

    def __getitem__(self, index: Any) -> Any:
        if not self._is_traced():
            return settled(self)[index]
        return apply(operator.getitem, lambda y, x, index: Scatter(index), self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        if (target := variable_of(self)) is None:
            if self.__variable__.base.borrowed:
                self.__variable__.move()
            settled(self)[index] = value
        elif (source := variable_of(value)) is None:
            target.write(as_constant(index), value, None)
        elif source.base is target.base and "shuffle" in calling_frame().f_code.co_names:
            # NumPy swaps the rows of what is no ndarray through views, and so loses some.
            refuse("a traced array cannot be shuffled in place", "Use x[rng.permutation(len(x))].")
        else:
            target.write(as_constant(index), source.value, source.node)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._is_traced():
            refuse(
                "a traced array is turned into a plain one, which would lose its gradient",
                "Leave out np.asarray, join arrays with np.stack, convert with x.astype, and write "
                "np.dot(a, x) for a.dot(x). To write x into an array, make that with "
                "np.zeros_like(x, shape=...).",
            )
        return np.array(settled(self), dtype, copy=copy)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._is_traced():
            refuse("pickling a traced array would lose its gradient", "Use x.copy().")
        return settled(self).__reduce_ex__(protocol)

    def __copy__(self) -> Any:
        return self.copy(order="K")

    def __deepcopy__(self, memo: dict) -> Any:
        return self.copy(order="K")

    def __float__(self) -> float:
        return float(self._as_number("float()"))

    def __int__(self) -> int:
        return int(value_of(self))  # It is constant between steps, so it has no gradient to lose.

    def __bool__(self) -> bool:
        return bool(value_of(self))

    def __len__(self) -> int:
        return len(self.__variable__.value)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return value_of(item) in value_of(self)

    def __repr__(self) -> str:
        return f"Traced({value_of(self)!r})"

    def __str__(self) -> str:
        return str(value_of(self))

    def __format__(self, spec: str) -> str:
        return format(value_of(self), spec)

    def _is_traced(self) -> bool:
        """False once the trace has ended. An array of some other open trace is refused."""
        return variable_of(self) is not None

    def _as_number(self, how: str) -> Any:
        variable = self.__variable__.refresh()
        if self._is_traced() and variable.node is not None:
            refuse(
                f"{how} turns a traced array into plain numbers, which would lose its gradient",
                "Keep it an array: use np.exp for math.exp, and so on. To write x into an array, "
                "make that with np.zeros_like(x, shape=...).",
            )
        return variable.value


ORDINARY = {Traced, np.ndarray, float, int}  # These operands cannot override an operator.


@lru_cache(1024)
def ufunc_name(ufunc: np.ufunc, method: str) -> str:
    name = ufunc.__name__
    if vars(np).get(name) is not ufunc:
        is_scipys = getattr(sys.modules.get("scipy.special"), name, None) is ufunc
        name = f"scipy.special.{name}" if is_scipys else f"ufunc {name}"
    return name if method == "__call__" else f"{name}.{method}"


class ReferenceCounter:
    """Counts the references to a plain array within `+=`, just as `Traced` does."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return sys.getrefcount(inputs[0])


def count_unshared() -> Any:
    """The count for an array that has one name and no views, since a view refers to it too."""
    array: Any = np.zeros(1)
    array += ReferenceCounter()
    return array


UNSHARED = count_unshared()


def calling_frame() -> Any:
    """The frame of the code that called the method of `Traced` which calls this."""
    frame: Any = inspect.currentframe()
    return frame.f_back.f_back


def in_operator(frame: Any) -> bool:
    """Whether `__array_ufunc__` was reached by an operator, and not by a call with `out=`."""
    return frame.f_code.co_code[frame.f_lasti] == dis.opmap["BINARY_OP"]


def value_of(x: Any) -> Any:
    """The plain array of a `Traced`. Anything else is returned as it is."""
    return x.__variable__.refresh().value if isinstance(x, Traced) else x


def variable_of(x: Any) -> Variable | None:
    """The variable of an array of the current trace, or None for a constant."""
    if not isinstance(x, Traced):
        return None
    variable = x.__variable__
    if variable.tape is active.tape:
        return variable.refresh()
    if variable.tape.open:
        problem = "this array is traced for another layer or thread"
        refuse(problem, "Pass it as an input.", variable.tape)
    this_pass = CURRENT_PASS.get()
    if this_pass is None or variable.refresh().node is None:
        return None
    if variable.tape.of_pass is not this_pass and not variable.base.is_parameter:
        return None
    # It has a gradient in this pass, which cannot reach it from here.
    error = refusal(*OUT_OF_REACH, traceback.walk_stack(inspect.currentframe()))
    if active.tape is None:
        raise error
    return adopt(x, active.tape.dead_end(variable.value, error))


def adopt(x: Traced, node: Any) -> Variable:
    """Makes an array of a trace that has ended one of the current trace."""
    is_parameter = x.__variable__.base.is_parameter
    x.__variable__ = Variable(active.tape, value_of(x), node, borrowed=True)
    x.__variable__.is_parameter = is_parameter
    return x.__variable__


def alias(x: Any) -> Any:
    """The same array, but one that `adopt` leaves alone when it takes the original."""
    return Traced(variable_of(x) or x.__variable__) if isinstance(x, Traced) else x


def wrap(array: Any, node: Any = None) -> Traced:
    """Traces an array that must not be written to."""
    return Traced(Variable(active.tape, array, node, borrowed=True))


def settled(x: Any) -> Any:
    """Puts plain arrays in place of those whose trace has ended, within containers too."""
    if type(x) in (tuple, list):
        return type(x)(map(settled, x))
    if type(x) is dict:
        return {key: settled(item) for key, item in x.items()}
    if not isinstance(x, Traced) or x.__variable__.tape.open:
        return x
    variable = x.__variable__
    if variable.base.kept and not variable.base.borrowed:
        variable.move()  # The backward pass may be yet to come, and the user may write to this.
    return value_of(x)


def as_constant(x: Any) -> Any:
    """A constant argument, safe from what the user does to it later."""
    if x is None or isinstance(x, (int, float, str, type, np.generic)):
        return x
    if isinstance(x, slice):
        return slice(as_constant(x.start), as_constant(x.stop), as_constant(x.step))
    if isinstance(x, tuple):
        return tuple(map(as_constant, x))
    if isinstance(x, list):
        return list(map(as_constant, x))
    if variable_of(x) is not None:
        refuse(
            "this argument cannot be a traced array",
            "Pass arrays by position, and join a list of them with np.stack.",
        )
    return active.tape.snapshot(np.asanyarray(x)) if hasattr(x, "__array__") else copy(x)


def dispatch(name: str, args: tuple, kwargs: dict[str, Any]) -> Any:
    if name not in RULES:
        problem = f"{name if ' ' in name else full_name(name)} has no derived gradient"
        if name == "copyto":
            refuse(problem, f"Write a[...] = x. {INTO_PLAIN}")
        refuse(problem)
    return call(full_name(name), RULES[name].function, *args, **kwargs)


def call(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a rule, and refuses the arguments that it does not take."""
    if kwargs.get("out", False) is None:
        del kwargs["out"]
    try:
        return function(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **kwargs)
        except TypeError as error:
            refuse(f"{name} cannot be traced with these arguments: {error}", "Do without that one.")
        raise


def compute_into(out: Any, name: str, inputs: tuple, kwargs: dict[str, Any]) -> Any:
    """Does a ufunc with `out=`, which is also what an in-place operator is."""
    if "where" in kwargs:
        mask = kwargs.pop("where") if "." not in name else refuse_keyword(name, "where")
        with np.errstate(all="ignore"):
            result = np.where(mask, dispatch(name, inputs, kwargs), out)
    else:
        result = dispatch(name, inputs, kwargs)
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"Cannot cast the output of {name} from {result.dtype} to {out.dtype}.")
    if result.shape != out.shape and np.broadcast_shapes(result.shape, out.shape) != out.shape:
        raise ValueError(f"The output has shape {out.shape}, but {name} gives {result.shape}.")
    target, source = variable_of(out), variable_of(result)
    if source and not target and isinstance(out, Traced):  # It was kept from an earlier step.
        target = adopt(out, None)
    if source is None:
        out[...] = result
    elif target is None:
        refuse(
            f"{full_name(name)} writes a traced array into a plain one that may have other names "
            "or views, which would lose its gradient",
            INTO_PLAIN,
        )
    else:
        target.replace(source)
    return out


def refuse_keyword(name: str, keyword: str) -> NoReturn:
    refuse(f"{full_name(name)} cannot be traced with this `{keyword}`", "Do without it.")


def is_differentiable(y: Any) -> bool:
    """Whether a result has a gradient. Integers and booleans have none to lose."""
    if not (type(y) is np.ndarray or isinstance(y, np.generic)) or y.dtype.kind not in "fbiu":
        kind = getattr(y, "dtype", "objects")
        refuse(f"a result is a {type(y).__name__} of {kind}", "Use plain arrays of real numbers.")
    return y.dtype.kind == "f"


def apply(forward: Callable[..., Any], derive: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
    """Runs `y = forward(*args)` on plain arrays, and records it.

    `derive(y, *args)` returns the vjp for the first argument, or a list with one for each of the
    first few. None in that list means that the result does not vary with the argument.
    """
    tape, variables = active.tape, list(map(variable_of, args))
    values = [v.value if v else as_constant(arg) for v, arg in zip(variables, args, strict=True)]
    kw = {key: as_constant(value) for key, value in kw.items()}
    y = forward(*values, **kw)
    vjps = derive(y, *values, **kw)
    if not is_differentiable(y):
        return y
    vjps, edges = vjps if isinstance(vjps, list) else [vjps], []
    for i, variable in enumerate(variables):
        if variable is None:
            continue
        if i >= len(vjps):
            refuse(f"argument {i + 1} of {forward.__name__} has no derived gradient")
        if overlap(y, variable.value) and isinstance(y, np.ndarray):
            again = partial(replay, forward, values[:i], values[i + 1 :], kw)
            return Traced(View(variable, y, again, vjps[i]))
        if variable.node is not None and vjps[i] is not None:
            edges.append((variable.node, vjps[i]))
    # Indexing keeps no values. The other rules are taken to keep all that they see.
    keeps = forward is not operator.getitem
    for variable in filter(None, variables):
        variable.base.kept |= keeps
    return Traced(Variable(tape, y, tape.record(y, edges, forward in SELECTIONS), kept=keeps))


SELECTIONS = {np.where, np.clip, np.maximum, np.minimum, np.tril, np.triu}


def replay(forward: Callable, before: list, after: list, kwargs: dict, array: np.ndarray) -> Any:
    return forward(*before, array, *after, **kwargs)


def primitive(forward: Callable[..., Any], derive: Callable[..., Any]) -> Callable[..., Any]:
    """A rule that takes the arguments that `derive` takes after the result. See `apply`."""
    rule: Any = partial(apply, forward, derive)
    rule.__signature__ = inspect.signature(partial(derive, None))
    return rule


def primitives(table: dict[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    """Rules whose results NumPy's functions of these names compute."""
    return {name: primitive(operator.attrgetter(name)(np), f) for name, f in table.items()}
