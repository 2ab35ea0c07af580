"""A graph's inputs, nodes and costs, as the boxes of a diagram."""

import itertools
from collections.abc import Iterator

from nnframe.backends.memory import Shape
from nnframe.layers.built import BuiltLayer
from nnframe.layers.nodes import inputs_of
from nnframe.model import Graph
from nnframe.model.heads import Head
from nnframe.reports import plots
from nnframe.reports.diagram import Box, Line, diagram
from nnframe.reports.markup import Html, join, note
from nnframe.text import count

MAX_LAYERS = 8  # A box lists this many.


def drawing(model: Graph) -> Html:
    root, heads = model.root, model.heads()
    shared = dict.fromkeys(built.source for built in root.walk() if built.source)
    colours = dict(zip(shared, itertools.cycle(plots.COLOURS[1:])))
    boxes = {n: Box("input", [Line(n, shape_text(s))]) for n, s in root.layer.shapes.items()}
    for name, built in root.layer.built_nodes.items():
        layers = list(_layers(built, colours))
        if len(layers) > MAX_LAYERS:
            hidden = layers[MAX_LAYERS - 2 : -1]
            layers[MAX_LAYERS - 2 : -1] = [Line(f"… {count(len(hidden), 'more layer')}")]
        lines = [Line(name, "" if layers else shape_text(built.output_shape)), *layers]
        if name in heads:
            lines.append(Line(f"→ {cost_text(heads[name])}", "", "var(--blue)"))
        sources = [boxes[source] for source in inputs_of(model.nodes[name])]
        boxes[name] = Box("output" if name in heads else "node", lines, sources)
    remark = "Inputs are grey. Outputs are blue, and end with their cost. Shapes are of one row."
    if shared:
        remark += " Layers of one colour share their weights."
    return join(diagram(list(boxes.values())), note(remark))


def shape_text(shape: Shape) -> str:
    return " × ".join(map(str, shape))


def cost_text(head: Head) -> str:
    if not head.cost:
        return "no cost"
    name = type(head.cost).__name__
    return name if head.weight == 1 else f"{head.weight:g} × {name}"


def _layers(parent: BuiltLayer, colours: dict[BuiltLayer, str], indent: str = "") -> Iterator[Line]:
    for built in parent.children.values():
        if not built.implicit:
            name = (built.source or built).layer.name
            words = [type(built.layer).__name__, name and repr(name)]
            if not built.handwritten:
                words.append(getattr(built.layer, "activation", None))
            if built.source and built.layer.transposed:
                words.append("transposed")
            text = indent + " ".join(filter(None, words))
            yield Line(text, shape_text(built.output_shape), colours.get(built.source or built))
        yield from _layers(built, colours, indent if built.implicit else f"{indent}· ")
