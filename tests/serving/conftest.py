import csv
import io
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import nnframe as nn

pd = pytest.importorskip("pandas")
uvicorn = pytest.importorskip("uvicorn")
pytest.importorskip("httpx2")

from starlette.testclient import TestClient

from nnframe.serving.app import make_app
from nnframe.serving.server import Connection, listen

MARKUP = "<img src=x onerror=f()>"


def make_table(rows=200):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, rows)).round(3)
    return pd.DataFrame(
        {
            "order_id": [f"={i}" for i in range(rows)],
            "a": a,
            "b": np.where(rng.random(rows) < 0.1, np.nan, 1000 + 500 * b).round(1),
            MARKUP: rng.choice(["red", '"><script>f()</script>', "日本語"], rows),
            "label": np.where(a + rng.normal(size=rows) > 0, "=yes", MARKUP),
            "cost": (9 + a + rng.normal(size=rows)).round(3),
        }
    )


def saved(folder, dataset, model=None, **settings):
    result = nn.Train(dataset, model, 1, gradient_check=False, **settings).run()
    result.predictor.save(path := folder / "model.safetensors")
    return path


def client_of(model, key=None, classes=()):
    return TestClient(make_app(nn.load(model, classes), "orders", key))


@contextmanager
def running(model, key=None, classes=()):
    """The port of a server in a thread."""
    app = make_app(nn.load(model, classes), "orders", key)
    config = uvicorn.Config(app, http=Connection, log_config=None, lifespan="off", ws="none")
    server = uvicorn.Server(config)
    with listen("127.0.0.1", 0, False) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


def as_csv_rows(predictions):
    """The cells as a CSV file holds them, where an apostrophe disarms a formula."""
    rows = [list(predictions[0]), *(list(row.values()) for row in predictions)]
    return [[f"'{cell}" if str(cell)[:1] == "=" else str(cell) for cell in row] for row in rows]


def csv_rows(text):
    return list(csv.reader(io.StringIO(text)))


@pytest.fixture(scope="session")
def orders(tmp_path_factory):
    """An ensemble that predicts a class and a value."""
    dataset = nn.Table(make_table(), ["label", "cost"], columns={"order_id": "id"})
    return saved(tmp_path_factory.mktemp("orders"), dataset, ensemble=2)


@pytest.fixture(scope="session")
def inputs():
    return make_table(80).drop(columns=["label", "cost"])


@pytest.fixture
def rows(inputs):
    return inputs.astype(object).where(inputs.notna(), None).to_dict("records")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A model, and the folder that it was trained on."""
    image, folder = pytest.importorskip("PIL.Image"), tmp_path_factory.mktemp("photos")
    for i in range(20):
        (own := folder / "all" / ["dark", "light"][i % 2]).mkdir(parents=True, exist_ok=True)
        image.new("RGB", (12, 9), (i, 200 * (i % 2), 9)).save(own / f"{i:02}.png")
    dataset = nn.Images(folder / "all", size=8, image_model=False)
    return saved(folder, dataset, nn.MLP([nn.Flatten(), nn.Dense()])), folder / "all"
