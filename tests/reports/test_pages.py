"""The pages of real runs, read as text and loaded in a browser."""

import csv
import html
import itertools
import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import nnframe as nn
from nnframe import MLP, SGD, Adam, Arrays, Dense, ExperimentFailed, Table, Train
from nnframe.text import number

SCRIPT, MATHS, LONG = "<script>f()</script>", r"$x$ & $\bad{$", "a_very_long_name_" * 9
LABELS = ["<img src=x>", "$y$", "日本語"]


def train(path, target, **more):
    model = MLP([Dense(8, "tanh"), Dense()], learning_rule=Adam(0.05))
    return Train(Table(path, target, **more), model, epochs=8, batch_size=32)


def text(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    return " ".join(html.unescape(re.sub(r"(?s)<style.*?</style>|<[^>]*>", " ", page)).split())


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The label follows from SCRIPT alone, and MATHS from SCRIPT and the colour."""
    rng = np.random.default_rng(0)
    path = tmp_path_factory.mktemp("pages") / "table.csv"
    with open(path, "w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow([SCRIPT, LONG, "colour", MATHS, "label"])
        for x, noise, colour in zip(
            *rng.normal(size=(2, 300)), rng.integers(3, size=300), strict=True
        ):
            label = LABELS[np.digitize(x + rng.normal() / 3, [-0.5, 0.5])]
            rows.writerow([x, noise, ["red", "green", "blue"][colour], x + 3 * colour, label])
    return path


@pytest.fixture(scope="module")
def classes(table):
    return train(table, "label", drop=[MATHS]).run(table.parent / "classes")


@pytest.fixture(scope="module")
def values(table):
    return train(table, MATHS, drop=["label"]).run(table.parent / "values")


class Small(nn.Layer):
    def fprop(self, x, train):
        self.add_cost("kl", 0.01 * (x**2).sum(axis=1))
        return x


@pytest.fixture(scope="module")
def graph(table):
    nodes = {
        "<img src=a>": nn.Node(SCRIPT, [Dense(8, "tanh", name="<b>")]),
        "twin": nn.Node(LONG, [nn.Shared("<b>"), Small()]),
        "label": nn.Node(["<img src=a>", "twin"], [nn.Add(), Dense()]),
        MATHS: nn.Node(["<img src=a>", "colour"], [nn.Concat(), Dense()]),
    }
    model = nn.Graph(nodes, {"label": None, MATHS: nn.Huber()}, {MATHS: 0.5}, Adam(0.05))
    data = Table(table, ["label", MATHS])
    return Train(data, model, epochs=3, batch_size=32).run(table.parent / "graph")


def test_a_graphs_page_has_each_output(table, graph):
    page, scores = text(table.parent / "graph"), graph.metrics["test"]
    for part in (
        f"Test label accuracy {scores['label.accuracy']:.4f}",
        f"{MATHS} R² {scores[f'{MATHS}.r2']:.4f}",
        "Confusion matrix: label",
        f"What the model relies on: {MATHS}",
        "CrossEntropy + 0.5 × Huber",
        "Train kl",
    ):
        assert part in page


def test_the_drawing_has_an_arrow_for_each_input_of_a_node_and_no_boxes_overlap(table, graph):
    page = (table.parent / "graph/report.html").read_text(encoding="utf-8")
    svg = ElementTree.fromstring(re.search('(?s)<svg[^>]*"diagram".*?</svg>', page)[0])
    boxes = {
        group.findtext("text/title", group.findtext("text")): [
            float(group.find("rect").get(key)) for key in ("x", "y", "width", "height")
        ]
        for group in svg.iter("g")
    }
    tips = [re.match(r"M(\S+) (\d+)", p.get("d")).groups() for p in svg.findall("*[@class='tip']")]
    arrows = {
        name: sum(x < float(tip[0]) < x + width and float(tip[1]) == y for tip in tips)
        for name, (x, y, width, _) in boxes.items()
    }
    inputs = dict.fromkeys([SCRIPT, LONG, "colour"], 0)
    assert arrows == inputs | {"<img src=a>": 1, "twin": 1, "label": 2, MATHS: 2}
    for a, b in itertools.combinations(boxes.values(), 2):
        assert any(a[i] + a[i + 2] < b[i] or b[i] + b[i + 2] < a[i] for i in (0, 1))


class Gaussian(nn.Cost):
    def fprop(self, outputs, targets):
        mean, log_scale = outputs[:, 0], outputs[:, 1]
        return log_scale + ((mean - targets[:, 0]) / np.exp(log_scale)) ** 2 / 2


class Unit(nn.Cost):
    def fprop(self, outputs):
        return ((outputs**2).sum(axis=1) - 1) ** 2


@pytest.mark.parametrize("cost", [Gaussian, Unit])
def test_raw_outputs_are_reported_by_their_cost_alone(cost, tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 3))
    data = Arrays(x, x[:, 0]) if cost is Gaussian else Arrays(x)
    result = Train(data, MLP([Dense(2)], cost()), epochs=2).run(tmp_path)
    page, expected = text(tmp_path), number(result.metrics["validation"]["cost"])
    assert "Raw outputs" in page and f"Validation cost {expected}" in page
    assert "baseline" not in page and "R²" not in page


def test_the_page_has_every_part(table, classes):
    page = text(table.parent / "classes")
    for part in (
        f"Test accuracy {classes.metrics['test']['accuracy']:.4f}",
        f"Best epoch {classes.best_epoch} of 8",
        f"linear baseline {classes.baselines['linear']['accuracy']:.4f}",
        "colour category",
        "layers.0 (Dense) 8",
        "layers.0 weights passed",
        "batch_size: 32",
    ):
        assert part in page


def test_the_confusion_matrix_is_scikit_learns(table, classes):
    metrics = pytest.importorskip("sklearn.metrics")
    with open(table, encoding="utf-8") as file:
        actual = np.array([row["label"] for row in csv.DictReader(file)])
    rows, labels = classes.evaluation.data.rows["test"], classes.predictor.labels
    predicted = classes.predictor.predict(table)[rows]
    expected = metrics.confusion_matrix(actual[rows], predicted, labels=labels)
    page = (table.parent / "classes/report.html").read_text(encoding="utf-8")
    cells = re.findall(r"<td[^>]*>(\d*)</td>", re.search('"matrix.*?</table>', page)[0])
    assert (expected != expected.T).any()
    assert [int(cell or 0) for cell in cells] == expected.ravel().tolist()


def test_importance_is_by_column_and_matches_the_formula(table, values):
    """For y = x + 3 c, shuffling a term leaves an error of sqrt(2) times its deviation."""
    page = text(table.parent / "values").partition("What the model relies on")[2].split()
    rises = dict(zip(page[0:6:2], map(float, page[1:6:2]), strict=True))
    intact = values.metrics["test"]["rmse"]
    assert list(rises) == ["colour", SCRIPT, LONG]
    assert rises["colour"] + intact == pytest.approx(2**0.5 * 3 * (2 / 3) ** 0.5, rel=0.15)
    assert rises[SCRIPT] + intact == pytest.approx(2**0.5, rel=0.2)
    assert abs(rises[LONG]) < 0.1


def test_without_matplotlib_it_has_the_tables_and_says_what_to_install(
    table, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    train(table, MATHS, drop=["label"]).run(tmp_path)
    assert "pip install 'nnframe[plot]'" in text(tmp_path) and "Validation cost" in text(tmp_path)
    assert "<svg" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_diverged_run_has_a_report_that_says_so(table, tmp_path):
    run = train(table, MATHS, drop=["label"])
    run.model = MLP([Dense()], learning_rule=SGD(3))
    with pytest.raises(ExperimentFailed):
        run.run(tmp_path)
    assert "Training diverged at epoch" in text(tmp_path)


def test_very_many_classes_get_a_list_of_mistakes(tmp_path):
    x = np.random.default_rng(0).normal(size=(400, 2))
    Train(Arrays(x, np.arange(400) % 40), MLP([Dense()]), epochs=1).run(tmp_path)
    assert "Commonest mistakes" in text(tmp_path)


def test_in_a_browser_text_stays_text_and_nothing_overflows(table, classes, values, graph, tab):
    for name, label in ("classes", LABELS[0]), ("values", MATHS), ("graph", "<img src=a>"):
        tab.goto((table.parent / name / "report.html").as_uri())
        assert label in tab.inner_text("body") and not tab.locator("script, img").count()
        for width in 390, 1280:
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
