"""Builds an ONNX graph, with a registered converter for each kind of component."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from nnframe.backends.memory import Shape
from nnframe.component import Component
from nnframe.errors import NNFrameError, require
from nnframe.layers.base import Layer, label
from nnframe.layers.built import BuiltLayer, is_several, length_axes
from nnframe.layers.calls import parts
from nnframe.layers.padding import LostMask
from nnframe.version import __version__

Converter = TypeVar("Converter", bound=Callable[..., Any])

OPSETS = {"": 17, "ai.onnx.ml": 2, "com.microsoft": 1}  # 17 is the first with LayerNormalization.
IR_VERSION = 8  # That of those opsets: a runtime refuses a version newer than itself.
MAX_BYTES = 2**31 - 1  # Of a protobuf message.

CONVERTERS: dict[type, Callable[..., Any]] = {}


def converter(*kinds: type[Component]) -> Callable[[Converter], Converter]:
    """Marks `function(component, graph, ...)` as what adds these kinds to a graph."""

    def register(function: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(kinds, function))
        return function

    return register


def _computes_like(component: Component, base: type[Component]) -> bool:
    """Whether it is a `base`, or a layer that changes only the settings and `build` of one."""
    added = set(type(component).__mro__) - set(base.__mro__)
    overridden = {name for cls in added for name in vars(cls) if hasattr(base, name)}
    overridden -= {"build", "is_abstract", "self_contained", *base.__dataclass_fields__}
    return not added or (
        isinstance(component, Layer) and all(n.startswith("__") for n in overridden)
    )


class GraphBuilder:
    """A value is a name. Each operator is a method that returns its output: `graph.Relu(x)`.

    An operator's inputs may also be arrays or numbers, which become constants. Those that are not
    NumPy's own are float32 or int64.

    Attributes:
        mask: As a `Context`'s, but a float32 value.
        follows: For each value, the inputs whose steps or pixels its own may follow.
        fixed: The inputs whose steps or pixels some layer fixes.
        output_length_axes: How many axes count steps or pixels in the outputs being declared.
    """

    def __init__(self) -> None:
        self.onnx = require("onnx", "onnx", "Exporting")
        self.helper = self.onnx.helper
        self.model = self.helper.make_model(
            self.helper.make_graph([], "nnframe", [], []),
            ir_version=IR_VERSION,
            producer_name="nnframe",
            producer_version=__version__,
            opset_imports=[],
        )
        self.names: set[str] = set()
        self.counts: Counter[str] = Counter()
        self.constants: dict[tuple[str, Shape, bytes], str] = {}
        self.size = 0
        self.mask: Any = None
        self.follows: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
        self.fixed: set[str] = set()
        self.output_length_axes = 0

    def add(self, component: Component, *args: Any) -> Any:
        kind = next((cls for cls in type(component).__mro__ if cls in CONVERTERS), None)
        if kind is None or not _computes_like(component, kind):
            name = label(component) if isinstance(component, Layer) else type(component).__name__
            raise NNFrameError(
                f"{name} cannot be exported: ONNX cannot run a class of your own. Use built-in "
                "layers in its place, or predict with nnframe.load."
            )
        given, result = self.mask, CONVERTERS[kind](component, self, *args)
        if isinstance(component, Layer) and isinstance(result, str):
            self._follow_lengths(component.built_layer, args[0], result)
            self._carry_mask(component.built_layer, given)
        return result

    def real_steps(self, x: Any, masked: bool) -> Any:
        """As `Context.real_steps`, for values of shape (rows, steps, features)."""

        def of_one(value: str, mask: Any) -> str | None:
            if masked and not isinstance(mask, str):
                return self.Sign(self.ReduceMax(self.Abs(value), axes=[2], keepdims=0))
            if isinstance(mask, LostMask):
                raise mask.error()
            return mask

        if isinstance(x, tuple):
            return tuple(map(of_one, x, self.mask or [None] * len(x)))
        return of_one(x, self.mask)

    def merge_masks(self, masks: Any) -> None:
        """For sequences that are joined step by step: a step is real if it is in any."""
        found = [mask for mask in (masks if type(masks) is tuple else [masks]) if mask]
        lost = [mask for mask in found if isinstance(mask, LostMask)]
        self.mask = lost[0] if lost else self.Max(*found) if found else None

    def _carry_mask(self, built: BuiltLayer, given: Any) -> None:
        if len(built.output_shape) < 2:
            self.mask = None
        elif type(self.mask) is tuple:
            self.mask = next(filter(None, self.mask), None)
        elif given and self.mask is given and built.input_shape[:1] != built.output_shape[:1]:
            self.mask = LostMask(f"{built.label} changes the number of steps")

    def _follow_lengths(self, built: BuiltLayer, x: Any, y: str) -> None:
        shapes = built.input_shape if is_several(built.input_shape) else [built.input_shape]
        for value, shape in zip(parts(x), shapes, strict=True):
            if not (built.any_length and length_axes(shape, built.takes_any_number_of_ids)):
                self.fixed |= self.follows[value]
        if len(built.output_shape) < 2 <= len(shapes[0]):
            self.follows[y] = frozenset()

    def __getattr__(self, operator: str) -> Callable[..., str]:
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *inputs, **attributes: self.node(operator, inputs, 1, **attributes)[0]

    def node(
        self, operator: str, inputs: Sequence[Any], count: int, **attributes: Any
    ) -> list[str]:
        """Adds an operator that has `count` outputs."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        outputs = [self._numbered(operator) for _ in range(count)]
        self.follows |= dict.fromkeys(outputs, frozenset().union(*(self.follows[n] for n in names)))
        self.model.graph.node.append(self.helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def constant(self, value: Any) -> str:
        """Equal arrays are stored once, and so are the weights of a shared layer."""
        array = np.asarray(value)
        if array.dtype.kind == "f" and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32)
        key = array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).digest()
        if key in self.constants:
            return self.constants[key]
        self.size += array.nbytes
        if self.size > MAX_BYTES:
            raise NNFrameError("The model is over 2 GB, an ONNX file's limit. Use a smaller one.")
        array = array.astype(object) if array.dtype.kind == "U" else array
        name = self.constants[key] = self._numbered("constant")
        self.model.graph.initializer.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def cast(self, x: str, dtype: DTypeLike) -> str:
        return self.Cast(x, to=self._type(dtype))

    def reshape(self, x: str, shape: Shape) -> str:
        """Gives each row this shape."""
        return self.Reshape(x, [-1, *shape])

    def look_up(self, x: str, keys: Sequence[Any], values: Iterable[int], default: int) -> str:
        """The value of each of x's texts or integers, or `default` if it is none of the keys."""
        table = {"keys_strings" if isinstance(keys[0], str) else "keys_int64s": keys}
        return self.LabelEncoder(
            x, domain="ai.onnx.ml", values_int64s=list(values), default_int64=default, **table
        )

    def optional_input(self, name: str, dtype: DTypeLike, doc: str) -> str:
        """An input of shape (rows,) that a feed may lack. `given_or` reads it."""
        name, declared = self.input(name, dtype, (), doc), self.model.graph.input[-1]
        declared.type.CopyFrom(self.helper.make_optional_type_proto(declared.type))
        return name

    def given_or(self, optional: str, otherwise: str, dtype: DTypeLike) -> str:
        def branch(operator: str, x: str) -> Any:
            y = self._declare(self._numbered(operator), dtype, (), "")
            node = self.helper.make_node(operator, [x], [y.name])
            return self.helper.make_graph([node], y.name, [], [y])

        return self.If(
            self.OptionalHasElement(optional),
            then_branch=branch("OptionalGetElement", optional),
            else_branch=branch("Identity", otherwise),
        )

    def input(self, name: str, dtype: DTypeLike, shape: Shape, doc: str) -> str:
        """Declare the inputs first, so that they get the names that they ask for."""
        self.model.graph.input.append(self._declare(name, dtype, shape, doc))
        name = self.model.graph.input[-1].name
        if length_axes(shape, np.dtype(dtype) == np.int64):
            self.follows[name] = frozenset([name])
        return name

    def output(self, name: str, x: str, dtype: DTypeLike, shape: Shape, doc: str) -> None:
        declared = self._declare(name, dtype, shape, doc)
        if self.follows[x] - self.fixed:
            for axis in declared.type.tensor_type.shape.dim[1 : 1 + self.output_length_axes]:
                axis.ClearField("dim_value")
        self.model.graph.output.append(declared)
        self.model.graph.node.append(self.helper.make_node("Identity", [x], [declared.name]))

    def serialize(self) -> bytes:
        for value in self.model.graph.input:
            if self.follows[value.name] - self.fixed:
                axes = value.type.tensor_type.shape.dim[1:]
                free = axes[: max(len(axes) - 1, 1)]
                for i, axis in enumerate(free):
                    name = ("height", "width")[i] if len(free) == 2 else f"steps{i or ''}"
                    axis.dim_param = f"{value.name}_{name}"
        for domain in sorted({node.domain for node in self.model.graph.node}):
            self.model.opset_import.append(self.helper.make_opsetid(domain, OPSETS[domain]))
        return self.model.SerializeToString()

    def _declare(self, name: str, dtype: DTypeLike, shape: Shape, doc: str) -> Any:
        name, kind = self._free(name), self._type(dtype)
        return self.helper.make_tensor_value_info(name, kind, ["rows", *shape], doc)

    def _type(self, dtype: DTypeLike) -> int:
        text = np.dtype(dtype).kind == "U"
        return self.helper.np_dtype_to_tensor_dtype(np.dtype(object if text else dtype))

    def _numbered(self, stem: str) -> str:
        self.counts[stem] += 1
        return self._free(f"{stem}_{self.counts[stem]}")

    def _free(self, name: str) -> str:
        while name in self.names:
            name += "_"
        self.names.add(name)
        return name
