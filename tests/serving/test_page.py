"""The page at /, in real browsers."""

from pathlib import Path

import numpy as np
import pytest

import nnframe as nn
from tests.serving.conftest import MARKUP, running


def submit(tab, form):
    tab.click(f"#{form} button")
    tab.wait_for_selector(f"#{form} .result > *")
    return tab.inner_text(f"#{form} .result")


def download(tab):
    with tab.expect_download() as event:
        tab.click("#upload a")
    return Path(event.value.path()).read_text(encoding="utf-8")


def test_a_row_and_a_file_with_a_key(tab, orders, inputs, cli):
    addresses = []
    tab.on("request", lambda request: addresses.append(request.url))
    inputs.assign(**{MARKUP: "<b>green"}).to_csv("new.csv", index=False)
    with running(orders, key="s3cret") as port:
        tab.goto(home := f"http://127.0.0.1:{port}/")
        assert "API key is missing" in submit(tab, "row")
        tab.fill("#key", "s3cret")
        tab.fill("#interval", "0.8")
        tab.check("#explain")
        for name, cell in ("a", "0.5"), ("b", "$1,200.5"), (MARKUP, "<b>green"):
            tab.fill(f"[data-name='{name}']", cell)
        text = submit(tab, "row")
        with pytest.warns(UserWarning, match="unseen"):
            (cost,) = nn.load(orders).predict({"a": 0.5, "b": 1200.5, MARKUP: "blue"})["cost"]
        for part in f"{cost:.6g}", "'<b>green'", "lower_cost", f"probability_label_{MARKUP}":
            assert part in text

        tab.set_input_files("#files", "new.csv")
        assert "new.csv has cells unlike those in training" in submit(tab, "upload")
        assert download(tab) == cli("predict", orders, "new.csv", "--interval=0.8", "--explain").out
    assert not tab.locator("img, b").count()
    assert all(address.removeprefix("blob:").startswith(home) for address in addresses)
    for media, width in ("screen", 360), ("screen", 1280), ("print", 700):
        tab.emulate_media(media=media)
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.is_visible("#key") == (media == "screen") and tab.is_visible("#row table")
    tab.emulate_media(media="screen", color_scheme="dark")
    ink = tab.evaluate("getComputedStyle(document.getElementById('key')).color")
    assert min(map(int, ink[4:-1].split(","))) > 200
    assert "did not reach the server" in submit(tab, "row")


def test_labels_are_suggested_as_text(tab, orders, inputs):
    with running(orders) as port:
        tab.goto(f"http://127.0.0.1:{port}/")
    choices = tab.locator("option").evaluate_all("all => all.map(each => each.value)")
    assert set(choices) == set(inputs[MARKUP]) and MARKUP in tab.inner_text("#row")
    assert tab.locator("script, img").count() == 1


def test_arrays_and_photos(tab, photos, tmp_path):
    (model := nn.MLP([nn.Dense(1)])).initialize(None, 2)
    model.save(tmp_path / "model")
    with running(tmp_path / "model") as port:
        tab.goto(f"http://127.0.0.1:{port}/")
        assert "must be numbers in JSON" in submit(tab, "row")
        tab.fill("textarea", "[1, 2.5]")
        shown = float(submit(tab, "row").split()[1])
        assert shown == pytest.approx(model.predict(np.array([[1, 2.5]])).item(), rel=1e-5)
    with running(photos[0]) as port:
        tab.goto(f"http://127.0.0.1:{port}/")
        tab.set_input_files("#files", files := sorted(photos[1].glob("dark/*"))[:2])
        submit(tab, "upload")
        cells = [line.split(",")[:2] for line in download(tab).splitlines()[1:]]
    labels = nn.load(photos[0]).predict(files)
    assert cells == [[file.name, label] for file, label in zip(files, labels, strict=True)]
