"""Every kind of saved model answers as `nnframe predict` does."""

import json
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn
from tests.serving.conftest import as_csv_rows, client_of, csv_rows, make_table, pd, saved

RNG = np.random.default_rng(0)


def predictions(response):
    assert response.status_code == 200, response.text
    return as_csv_rows(response.json()["predictions"])


def check_schema(client, rows):
    jsonschema = pytest.importorskip("jsonschema")
    document = client.get("/openapi.json").json()
    route = document["paths"]["/predict"]["post"]
    answer = client.post("/predict", json=rows).json()
    for part, value in (route["requestBody"], rows), (route["responses"]["200"], answer):
        schema = part["content"]["application/json"]["schema"]
        jsonschema.validate(value, schema | {"components": document["components"]})
    assert set(schema["properties"]["predictions"]["items"]["properties"]) <= {
        *answer["predictions"][0]
    }
    assert "Try one row" in client.get("/").text


@pytest.mark.parametrize(
    "query, flags",
    [("", []), ("interval=0.8", ["--interval", 0.8]), ("explain=true", ["--explain"])],
)
@pytest.mark.parametrize("count", [1, 5, 80])
def test_a_table(orders, inputs, rows, cli, query, flags, count):
    inputs[:count].to_csv("new.csv", index=False)
    printed, client = cli("predict", orders, "new.csv", *flags).out, client_of(orders)
    text, url = Path("new.csv").read_bytes(), f"/predict?{query}"
    for body in (
        {"json": rows[:count] if count > 1 else rows[0]},
        {"content": "\n".join(map(json.dumps, rows[:count]))},
        {"content": text, "headers": {"Content-Type": "text/csv"}},
        {"files": {"file": ("new.csv", text)}},
    ):
        assert predictions(client.post(url, **body)) == csv_rows(printed)
    assert client.post(url, json=rows[:count], headers={"Accept": "text/csv"}).text == printed


@pytest.mark.parametrize("name", ["new.parquet", "new.xlsx", "new.csv.gz"])
def test_a_table_in_any_format(orders, inputs, cli, name):
    for module in "pyarrow", "openpyxl", "python_calamine":
        pytest.importorskip(module)
    write = {"new.parquet": "to_parquet", "new.xlsx": "to_excel"}.get(name, "to_csv")
    getattr(inputs.assign(order_id="7"), write)(name, index=False)
    answer = client_of(orders).post("/predict", content=Path(name).read_bytes())
    assert predictions(answer) == csv_rows(cli("predict", orders, name).out)


def test_the_schema_has_the_columns_and_their_kinds(orders, rows):
    check_schema(client := client_of(orders), rows)
    row = client.get("/openapi.json").json()["components"]["schemas"]["Row"]
    kinds = [column["x-kind"] for column in row["properties"].values()]
    assert list(row["properties"]) == list(rows[0]) and row["required"] == list(rows[0])[1:]
    assert kinds == ["id", "number", "number", "category"]


@pytest.mark.parametrize(
    "target, table, train",
    [
        ("label", {"split": {"time": "day"}, "weight": "cost"}, {"threshold": 0.3}),
        ("cost", {"target_transform": "log"}, {"backend": nn.CPU(dtype="float16")}),
        (["label", "up"], {}, {}),
    ],
)
def test_texts_dates_and_the_settings_of_a_run(target, table, train, tmp_path, cli):
    frame = make_table(60).assign(up=[True, False] * 30, note=["very good", "so bad"] * 30)
    frame["day"] = pd.date_range("2024-01-01", periods=60).strftime("%Y-%m-%d")
    frame = frame.assign(up=frame.up.astype(str), b=frame.b.fillna(0))
    dataset = nn.Table(frame, target, columns={"order_id": "id", "note": "text"}, **table)
    client = client_of(model := saved(tmp_path, dataset, ensemble=1, **train))
    frame[:3].to_csv("new.csv", index=False)
    rows = frame[:3].to_dict("records")
    expected = csv_rows(cli("predict", model, "new.csv").out)
    assert predictions(client.post("/predict", json=rows)) == expected
    check_schema(client, rows)


def test_numbered_columns_are_found_in_any_order(tmp_path):
    x = RNG.normal(size=(40, 12))
    model = saved(tmp_path, nn.Table(x, "11"), nn.MLP([nn.Dense()]))
    client, (expected,) = client_of(model), nn.load(model).predict(x[:1])
    cells = x[0, :11].tolist()
    named = dict(sorted((str(i), cell) for i, cell in enumerate(cells)))
    for body in named, {name: str(cell) for name, cell in named.items()}, cells, [cells]:
        assert client.post("/predict", json=body).json()["predictions"] == [
            {"prediction": expected}
        ]
    sparse = client.post("/predict", json=[[None] * 11, ["total", *[None] * 10], cells])
    assert "row 1: column '0' is numeric" in sparse.json()["error"]
    sparse = client.post("/predict", json=[[None] * 11, cells, cells])
    assert sparse.json()["predictions"][1:] == [{"prediction": expected}] * 2


@pytest.mark.parametrize("kind", ["values", "bytes", "text"])
def test_arrays(kind, tmp_path, cli):
    x, y = RNG.integers(9, size=(40, 2, 3)), RNG.integers(3, size=40)
    layers = [nn.Flatten(), nn.Dense()]
    if kind == "text":
        Path("text.txt").write_text("to be, or not to be. " * 20)
        dataset, x, layers = (
            nn.Text("text.txt", 6),
            x.reshape(40, 6),
            [nn.Embedding(9, 4), nn.Dense()],
        )
    elif kind == "bytes":
        dataset = nn.Arrays(x := x.astype(np.uint8), y)
    else:
        dataset = nn.Arrays(x := x / 7, y / 2, standardize=True)
    client = client_of(model := saved(tmp_path, dataset, nn.MLP(layers)))
    np.save("x.npy", x)
    expected = csv_rows(cli("predict", model, "x.npy").out)
    assert predictions(client.post("/predict", json=x.tolist())) == expected
    assert predictions(client.post("/predict", json=x[0].tolist())) == expected[:2]
    assert predictions(client.post("/predict", content=Path("x.npy").read_bytes())) == expected
    check_schema(client, x.tolist())
    for bad in "x.npy", ["x.npy"], {"x": "x.npy"}, [[1, 2], [3]], [[None]], [[]], [[[[1]]]]:
        assert client.post("/predict", json=bad).status_code == 422, bad


def test_a_graph_of_named_arrays(tmp_path, cli):
    x = {"left": RNG.normal(size=(40, 3)), "right": RNG.normal(size=(40, 1))}
    y = {"kind": RNG.integers(2, size=40), "size": RNG.normal(size=40)}
    nodes = {"both": nn.Node(["left", "right"], [nn.Concat()])}
    nodes |= {name: nn.Node("both", [nn.Dense()]) for name in y}
    client = client_of(model := saved(tmp_path, nn.Arrays(x, y), nn.Graph(nodes, dict.fromkeys(y))))
    np.savez("x.npz", **x)
    rows = [{name: x[name][i].tolist() for name in x} for i in range(40)]
    expected = csv_rows(cli("predict", model, "x.npz").out)
    assert predictions(client.post("/predict", json=rows)) == expected
    assert predictions(client.post("/predict", json=rows[0])) == expected[:2]
    assert predictions(client.post("/predict", content=Path("x.npz").read_bytes())) == expected
    check_schema(client, rows)
    assert "row 1" in client.post("/predict", json=[rows[0], {"left": [1]}]).json()["error"]
    assert client.post("/predict", json=dict.fromkeys(x, "x.npz")).status_code == 422


def test_photos(photos, cli):
    model, folder = photos
    header, *expected = csv_rows(cli("predict", model, folder).out)
    files = [("file", (name, Path(name).read_bytes())) for name, *_ in expected]
    client = client_of(model)
    assert predictions(client.post("/predict", files=files)) == [header, *expected]
    assert predictions(client.post("/predict", content=files[0][1][1]))[1] == ["", *expected[0][1:]]
    refused = client.post("/predict", files=[*files, ("file", ("cat.jpg", b"no photo"))])
    assert refused.status_code == 422 and refused.json()["error"].startswith("cat.jpg: it is dam")
    for path in str(folder), [expected[0][0]], {"file": expected[0][0]}:
        assert client.post("/predict", json=path).status_code == 422


def test_a_released_model(root, cli):
    folder = root / "tests/formats/1"
    answer = client_of(folder / "boats").post(
        "/predict", content=(folder / "boats.csv").read_bytes()
    )
    assert predictions(answer) == csv_rows(
        cli("predict", folder / "boats", folder / "boats.csv").out
    )


def test_a_number_that_json_lacks_is_null(tmp_path):
    (model := nn.MLP([nn.Dense(1)])).initialize(None, 2)
    model.load_state_dict({name: np.full_like(w, 9) for name, w in model.state_dict().items()})
    model.save(tmp_path / "model")
    answer = client_of(tmp_path / "model").post("/predict", json=[[3e38, 3e38], [1, 1]])
    assert answer.json()["predictions"] == [{"prediction": None}, {"prediction": 27}]
