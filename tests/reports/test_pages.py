"""The pages of real runs, read as text and loaded in a browser."""

import csv
import html
import itertools
import re
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import nnframe as nn
from nnframe import MLP, SGD, Adam, Arrays, Dense, ExperimentFailed, Sweep, Table, Train
from nnframe.experiments.records import read_records
from nnframe.reports import plots
from nnframe.reports.comparison import Comparison
from nnframe.reports.comparison_page import comparison_page
from nnframe.reports.groups import grouped
from nnframe.text import number

pytestmark = pytest.mark.usefixtures("with_plots")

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
    assert "has no baseline" in page and "linear" not in page and "R²" not in page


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


@pytest.fixture(scope="module")
def sweep(table):
    """One point diverges, and one is far worse than the others."""
    run = train(table, MATHS, drop=["label"])
    run.model, run.epochs, run.gradient_check = MLP([Dense()], learning_rule=SGD()), 4, False
    vary = {"model.learning_rule.learning_rate": [0.1, 0.12, 0.14, 1e-6, 1e6]}
    Sweep(run, vary | {"layers.0.name": ["<script>"]}, workers=1).run(table.parent / "sweep")
    return table.parent / "sweep"


@pytest.fixture(scope="module")
def wide(table):
    """It has thirty classes, whose names share a long start."""
    y = np.arange(300) % 30
    data = Table({"x": y % 7, "y": np.char.add(LONG, y.astype(str))}, "y", task="classification")
    with pytest.warns(match="repeat a training row"):
        Train(data, MLP([Dense()]), epochs=1, gradient_check=False).run(table.parent / f"{LONG}1")
    return table.parent / f"{LONG}1"


@pytest.fixture(scope="module")
def pages(table, classes, values, graph, sweep, wide):
    folder = table.parent
    shutil.copytree(folder / "classes", folder / f"{LONG}2")
    runs = [wide, folder / f"{LONG}2", folder / "values"]
    records = [record for run in runs for record in read_records(run)]
    for record in records:
        record.name = record.path.name
    page = comparison_page(Comparison(grouped(records), "accuracy"), folder)
    (folder / "comparison.html").write_text(page, encoding="utf-8")
    names = "classes", "values", "graph", "sweep", wide.name
    files = {name: folder / name / "report.html" for name in names}
    files |= {"wide": files.pop(wide.name), "comparison": folder / "comparison.html"}
    return {name: file.as_uri() for name, file in files.items()}


def test_a_sweeps_plot_keeps_its_scale_and_says_what_it_leaves_off(sweep):
    assert "off the scale: 4 (" in text(sweep) and "no score to show: 5 (diverged)" in text(sweep)
    assert plots.off_scale([0.9, 0.89, 0.88, 0.85, 0.1]) == [False] * 4 + [True]
    assert not any(plots.off_scale([0.9, 0.8, 0.7, 0.6])) and not any(plots.off_scale([1, 1]))
    curves = [plots.Curve(values, "red") for values in ([2, 1], [3, 1], [2, 1e9])]
    assert plots.ceiling_of(curves) == 3 and plots.ceiling_of(curves[:2]) is None


def test_text_stays_text_and_only_tables_scroll(pages, tab):
    expected = {  # The number of plots, text on the page, and text in the plots.
        "classes": (2, [SCRIPT, *LABELS], ["epoch"]),
        "values": (3, [SCRIPT, MATHS], [f"actual {MATHS}"]),
        "graph": (8, ["<img src=a>", "Added cost: kl"], [f"actual {MATHS}", "<img src=a>"]),
        "sweep": (5, ["<script>"], ["<script>"]),
        "wide": (2, ["…0", "…29"], []),
        "comparison": (
            3,
            [MATHS, "different data", "repeat a training row", "name_1", "name_2"],
            ["epoch"],
        ),
    }
    for name, (drawn, on_page, in_plots) in expected.items():
        tab.goto(pages[name])
        assert all(part in tab.inner_text("body") for part in on_page), name
        assert set(in_plots) <= set(tab.locator("svg text").all_text_contents())
        assert (tab.locator("svg").count(), tab.locator("script, img").count()) == (drawn, 0)
        tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        for width in 1280, 390:
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width, name


def test_on_a_phone_the_verdict_is_in_view_and_row_labels_stay(pages, tab):
    tab.set_viewport_size({"width": 390, "height": 800})
    for name in "sweep", "comparison":
        tab.goto(pages[name])
        ranking = tab.locator("section:has(h2:text-is('Ranking')) .scroll").first
        label, verdict = (ranking.locator("td").nth(i).bounding_box() for i in (0, 1))
        assert ranking.locator("th").nth(1).inner_text() == "verdict"
        assert verdict["x"] + verdict["width"] < 390
        assert ranking.evaluate("box => (box.scrollLeft = 999, box.scrollLeft)") > 0
        assert ranking.locator("td").first.bounding_box()["x"] == pytest.approx(label["x"], abs=1)


def test_print_shows_every_column_and_what_is_folded(pages, tab):
    tab.emulate_media(media="print", color_scheme="dark")
    tab.set_viewport_size({"width": 688, "height": 1000})  # A4 is so wide within the margins.
    for name, address in pages.items():
        tab.goto(address)
        edges = "all => all.map(each => each.scrollWidth - each.clientWidth)"
        assert max(tab.locator("html, section, .scroll, pre").evaluate_all(edges)) <= 1, name
        assert tab.evaluate("getComputedStyle(document.body).color") == "rgb(27, 36, 48)"
        if name != "comparison":
            assert tab.locator("details:has(pre)").first.bounding_box()["height"] > 200


def test_the_dark_theme_has_light_text_on_a_dark_ground_in_plots_too(pages, tab):
    def brightness(selector, key):
        colour = tab.locator(selector).first.evaluate(f"each => getComputedStyle(each).{key}")
        return np.mean(list(map(int, re.findall(r"\d+", colour)[:3])))

    tab.emulate_media(color_scheme="dark")
    for name in "classes", "sweep", "comparison":
        tab.goto(pages[name])
        assert all(brightness(each, "backgroundColor") < 64 for each in ("body", "section", "tr"))
        assert brightness("td", "color") > 160 and brightness("svg text", "fill") > 160


def test_links_lead_to_each_trial_and_the_winner_and_back(pages, tab):
    tab.goto(pages["sweep"])
    for link, words in ("The winner's report", "How good it is"), ("point5-seed0", "diverged"):
        tab.get_by_role("link", name=link).first.click()
        tab.wait_for_url(lambda address: address != pages["sweep"])
        assert words in tab.inner_text("body")
        tab.get_by_role("link", name="Back to the sweep").click()
        tab.wait_for_url(pages["sweep"])
    tab.goto(pages["comparison"])
    tab.get_by_role("link", name="values").click()
    tab.wait_for_url(pages["values"])
