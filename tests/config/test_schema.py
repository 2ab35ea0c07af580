import json
from pathlib import Path

import pytest

from nnframe import Experiment, NNFrameError, Train
from nnframe.config import yaml_text
from nnframe.config.document import Document
from nnframe.config.schema import json_schema
from nnframe.experiments.base import saved_settings

jsonschema = pytest.importorskip("jsonschema")

EXAMPLES = sorted((Path(__file__).parents[2] / "experiments").glob("*.yaml"))
SCHEMA = json_schema(Experiment, Train)
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)
TABLE = "dataset: {type: Table, path: a.csv, target: b, %s}"

GOOD = [
    "{type: Train, epochs: 1, seed: null}",
    "{type: GradientChecker, method: full}",
    "backend: {dtype: float64}",
    "backend: CPU",
    "model: {type: MLP, layers: [Dense, {type: Dense, activation: null}]}",
    "model: {nodes: {a: {inputs: x, layers: [Dense]}}, costs: {a: null}}",
    "model: {type: Graph, nodes: {a: {inputs: [x, y], layers: [Add]}}, costs: {a: Huber}}",
    "{metrics: [{type: 'own.py:Hits', output: a}], monitor: a.hits}",
    "layers: [{type: Parallel, branches: [Dense, [Flatten, {type: Residual, inner: [Dropout]}]]}]",
    "layers: [{type: Conv2D, nout: 2, size: [3, 5], padding: same}]",
    "layers: [{type: Dropout, rate: 0}]",
    "layers: [{type: Dense, bias_initializer: {value: 1}, constraints: {weights: NonNegative}}]",
    "layers: ['own.py:Gain', {type: 'own.py:Gain', start: 2}]",
    "model.learning_rule: {beta1: 0.5, learning_rate: {type: CosineDecay, rate: 1e-3}}",
    "model.learning_rule: {type: SGD, learning_rate: 1}",
    TABLE % "split: {time: 3}, fold: [0, 5], columns: {2: id}",
]
BAD = [
    "epoch: 1",
    "epochs: 0",
    "epochs: 1.5",
    "epochs: true",
    "method: full",
    "type: Dense",
    "gradient_check: no",
    "backend: {rng_seed: 1}",
    "backend: {type: CPU, batch_size: 8}",
    "backend: {dtype: float8}",
    "dataset: Table",
    "dataset: {path: a.csv, target: b}",
    "dataset: {type: Table, path: a.csv}",
    "model: {type: MLP, cost: Huber}",
    "model: {nodes: {a: {inputs: x}}}",
    "model: {nodes: {a: {layers: [Dense]}}, costs: {a: null}}",
    "model: {nodes: {a: {inputs: x}}, costs: {a: Dense}}",
    "model: {nodes: {a: {inputs: x}}, costs: {a: null}, cost_weights: {a: -1}}",
    "model: {type: MLP, nodes: {a: {inputs: x}}, costs: {a: null}}",
    "model: {layers: [], nodes: {a: {inputs: x}}, costs: {a: null}}",
    "layers: Dense",
    "layers: [Dnese]",
    "layers: [Adam]",
    "layers: [Conv2D]",
    "layers: [{nout: 3}]",
    "layers: [{type: Layer}]",
    "layers: [{type: Dense, nuot: 3}]",
    "layers: [{type: Dropout, rate: 1}]",
    "layers: [{type: Conv2D, nout: 2, size: [3, 3, 3]}]",
    "layers: [{type: Residual, inner: [{type: Dense, activation: rellu}]}]",
    "model.learning_rule: {momentum: 0.9}",
    "model.learning_rule: {type: Adam, epsilon: 0}",
    "model.learning_rule: {learning_rate: fast}",
    TABLE % "split: {date: 3}",
    TABLE % "columns: {a: prose}",
]


def verdicts(text, folder):
    """Whether the reader takes the file, and whether the schema does."""
    if text.startswith("layers"):
        text = f"model: {{{text}}}"
    if text.startswith("model."):
        text = f"model: {{layers: [], {text.removeprefix('model.')}}}"
    (folder / "exp.yaml").write_text(text)
    (folder / "own.py").write_text(
        "import dataclasses, nnframe\n"
        "@dataclasses.dataclass\nclass Gain(nnframe.Layer):\n    start: float = 1\n"
        "class Hits(nnframe.Metric):\n    higher_is_better = True\n"
    )
    document = Document.read(folder / "exp.yaml")
    valid = VALIDATOR.is_valid(document.data)
    try:
        document.build(Experiment, "Train")
    except NNFrameError:
        return False, valid
    return True, valid


@pytest.mark.parametrize("text", GOOD)
def test_takes_what_the_reader_takes(text, tmp_path):
    assert verdicts(text, tmp_path) == (True, True)


@pytest.mark.parametrize("text", BAD)
def test_refuses_what_the_reader_refuses(text, tmp_path):
    assert verdicts(text, tmp_path) == (False, False)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_every_example_is_valid_as_written_and_as_a_run_saves_it(path):
    document = Document.read(path)
    VALIDATOR.validate(document.data)
    saved = yaml_text.dump(saved_settings(document.build(Experiment, "Train")))
    VALIDATOR.validate(yaml_text.parse(saved, str)[0])


def test_a_field_carries_its_description_default_and_range():
    assert SCHEMA["definitions"]["Dropout"]["properties"]["rate"] == {
        "type": "number",
        "minimum": 0,
        "exclusiveMaximum": 1,
        "default": 0.5,
        "description": "The chance that an input is zeroed.",
    }


def test_the_command_prints_a_valid_schema(cli):
    printed = json.loads(cli("schema").out)
    jsonschema.Draft7Validator.check_schema(printed)
    assert printed == SCHEMA
