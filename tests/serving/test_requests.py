"""Bad requests, the limits, the key, and requests that arrive together."""

import asyncio
import gzip
import io
import json
import logging
import tempfile

import httpx2
import numpy as np
import pytest
from starlette.testclient import TestClient

import nnframe as nn
from nnframe.serving import batching, limits
from nnframe.serving.app import make_app
from tests.serving.conftest import MARKUP, client_of

JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def client(orders):
    return client_of(orders)


def refusal(response):
    return response.status_code, response.json()["error"]


def together(predictor, bodies, monkeypatch):
    """The responses to requests that are sent at once, and the rows in each call of the model."""
    sizes, infer = [], predictor.raw_outputs
    monkeypatch.setattr(predictor, "raw_outputs", lambda x: sizes.append(len(x)) or infer(x))

    async def at_once(function, *arguments):  # A thread would make the order a matter of chance.
        return function(*arguments)

    async def send():
        transport = httpx2.ASGITransport(make_app(predictor, "orders"))
        async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return await asyncio.gather(*(client.post("/predict", json=body) for body in bodies))

    with monkeypatch.context() as patch:
        patch.setattr(asyncio, "to_thread", at_once)
        return asyncio.run(send()), sizes


def test_requests_share_a_batch_and_each_gets_what_it_would_alone(
    orders, client, rows, monkeypatch
):
    # In one table, 1,5 would turn the 1,234 of its neighbour into a number near 1.
    odd = [{"b": "1,234"}, {"b": "1,5"}, {"a": "call us"}, {MARKUP: "green"}, {"a": 1e6}]
    bodies = [*rows[:10], *(rows[0] | cells for cells in odd), rows[10:13], "no rows"]
    responses, sizes = together(nn.load(orders), bodies, monkeypatch)
    assert sizes == [17]
    assert [r.json() for r in responses] == [client.post("/predict", json=b).json() for b in bodies]
    assert [i for i, r in enumerate(responses) if r.status_code != 200] == [12, 16]
    warned = {i: r.json()["warnings"] for i, r in enumerate(responses) if r.json().get("warnings")}
    assert list(warned) == [13, 14] and "'green'" in warned[13][0] and "far out" in warned[14][0]


def test_a_row_that_the_model_refuses_fails_alone(tmp_path, monkeypatch):
    (model := nn.MLP([nn.Embedding(5, 2), nn.LSTM(2), nn.Dense(1)])).initialize(None, 3)
    model.save(tmp_path / "model")
    bodies = [[1, 2, 3], [1, 2, 99], [4, 4], [0, 1, 2]]
    responses, sizes = together(nn.load(tmp_path / "model"), bodies, monkeypatch)
    assert [r.status_code for r in responses] == [200, 422, 200, 200] and sizes[0] == 3
    for i in 0, 2, 3:
        (answer,) = responses[i].json()["predictions"]
        assert list(answer.values()) == model.predict([bodies[i]]).ravel().tolist()


@pytest.mark.filterwarnings("error:Some rows take", "ignore:.*give away")
def test_a_warning_of_the_model_goes_once_to_the_request_that_caused_it(monkeypatch):
    a, gap = np.random.default_rng(0).uniform([0, -0.5], [10, 0.5], (200, 2)).T
    table = nn.Table({"a": a, "b": a + gap, "y": 10 * gap}, "y")
    predictor = nn.Train(table, None, 1, ensemble=2, gradient_check=False).run().predictor
    usual, far = {"a": 5, "b": 5.2}, {"a": 1, "b": 9}
    responses, sizes = together(predictor, [usual, far, usual, [far] * 65], monkeypatch)
    warned = [response.json()["warnings"] for response in responses]
    assert 3 in sizes and list(map(len, warned)) == [0, 1, 0, 1]
    assert warned[1] == warned[3] and "linear path" in warned[1][0]
    # An explanation tries mixtures of rows, which are no request's fault.
    client = TestClient(make_app(predictor, "gaps"))
    explained = [client.post("/predict?explain", json=row).json() for row in (usual, far)]
    assert [answer["warnings"] for answer in explained] == warned[:2]


class Centred(nn.Layer):
    def fprop(self, x, train=False):
        if (x == 4242).any():
            raise KeyError(f"cannot take {x}")
        return x - x.mean(axis=0)


@pytest.fixture
def centred(tmp_path):
    (model := nn.MLP([Centred()])).initialize(None, 1)
    model.save(tmp_path / "model")
    return nn.load(tmp_path / "model", [Centred])


def test_a_users_layer_never_sees_two_requests_at_once(centred, monkeypatch):
    responses, _ = together(centred, [[1.0], [5.0]], monkeypatch)
    assert [r.json()["predictions"] for r in responses] == [[{"prediction": 0}]] * 2


def test_a_failure_is_logged_without_its_cells(centred, monkeypatch, caplog):
    with caplog.at_level(logging.DEBUG, "nnframe"):
        (failed, other), _ = together(centred, [[4242.0], [5.0]], monkeypatch)
    assert (failed.status_code, other.status_code) == (500, 200)
    assert "KeyError" in caplog.text and "in fprop" in caplog.text and "4242" not in caplog.text


def test_requests_that_come_during_a_slow_batch_form_the_next(monkeypatch):
    monkeypatch.setattr(batching, "QUICK_SECONDS", 0)
    sizes = []

    def answer(chunk):
        sizes.append(len(chunk.x))
        return (2 * chunk.x).tolist()

    async def send():
        batches = batching.Batches(max_rows=4)
        chunks = (batching.Chunk(np.array([i]), {}, None) for i in range(10))
        return await asyncio.gather(*(batches.run(answer, chunk) for chunk in chunks))

    assert asyncio.run(send()) == [([2 * i], []) for i in range(10)] and sizes == [4, 4, 2]


def test_a_large_request_is_dropped_if_its_client_has_left(orders, rows, monkeypatch):
    monkeypatch.setattr(nn.Predictor, "raw_outputs", None)
    app, body = make_app(nn.load(orders), "orders"), json.dumps(rows).encode()
    messages, sent = [{"type": "http.disconnect"}, {"type": "http.request", "body": body}], []
    scope = {"type": "http", "method": "POST", "path": "/predict", "query_string": b"explain"}

    async def receive():
        return messages.pop()

    async def send(message):
        sent.append(message)

    asyncio.run(app(scope | {"headers": []}, receive, send))
    assert not messages and sent[1]["body"] == b""


def test_a_bad_cell_is_named_with_its_row(client, rows, inputs, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    rows[2]["a"] = "call us"
    status, error = refusal(client.post("/predict", json=rows))
    assert status == 422 and error.startswith("The request, row 2: column 'a' is numeric")
    text = inputs[:1].to_csv(index=False) + "7,call us,1,red\n"
    assert refusal(client.post("/predict", content=text))[1].startswith("The request:3: column 'a'")
    upload = client.post("/predict", files={"file": ("../new.csv", text)})
    assert refusal(upload)[1].startswith("../new.csv:3: column 'a'")
    assert not list(tmp_path.iterdir())


def test_warnings_go_beside_a_csv_answer(client, inputs):
    upload = {"file": ("né.csv", inputs.assign(**{MARKUP: "緑"}).to_csv(index=False))}
    (warning,) = client.post("/predict", files=upload).json()["warnings"]
    assert warning.startswith("né.csv has cells unlike") and "'緑'" in warning
    answer = client.post("/predict", files=upload, headers={"Accept": "text/csv"})
    assert json.loads(answer.headers["NNFrame-Warnings"]) == [warning]


@pytest.mark.parametrize(
    "body, cause",
    [
        (b"", "holds nothing"),
        (b"[]", "must be a list of rows"),
        (b"7", "must be a list of rows"),
        (b'{"a": 1', "not valid JSON"),
        (b'{"a": "\xff"}', "not UTF-8 at byte 7"),
        (b'{"a": 1, "a": 2}', "the key 'a' twice"),
        (b'{"a": 1, "b": 2}', "lacks the column"),
        (b'[{"a": 1}, 5]', "row 1: each row must be an object"),
        (b"[[1, 2], [3]]", "row 1: it must be a list of 2 cells"),
        pytest.param(b"[" * 40 + b"]" * 40, "limit of 32 levels", id="nested"),
        pytest.param(b"[" * 1_000_000, "limit of 32 levels", id="unclosed"),
    ],
)
def test_bad_json(client, body, cause):
    status, error = refusal(client.post("/predict", content=body, headers=JSON))
    assert status == 422 and cause in error


@pytest.mark.parametrize(
    "query, cause",
    [
        ("intervals=0.9", "Did you mean 'interval'?"),
        ("interval=wide", "such as 0.9"),
        ("interval=nan", "must be in (0, 1)"),
        ("interval=0.99999", "Ask for less"),
        ("explain=maybe", "true or false"),
    ],
)
def test_bad_options(client, rows, query, cause):
    status, error = refusal(client.post(f"/predict?{query}", json=rows[0]))
    assert status == 422 and cause in error


def test_bad_forms_and_routes(client):
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    assert "cannot be read" in refusal(client.post("/predict", content="text", headers=form))[1]
    assert "no file" in refusal(client.post("/predict", content="--b--\r\n", headers=form))[1]
    assert "'a' is no file" in refusal(client.post("/predict", files={"a": (None, "1")}))[1]
    assert "one at a time" in refusal(client.post("/predict", files={"a": b"1", "b": b"2"}))[1]
    assert [client.get(path).status_code for path in ("/predict", "/other")] == [405, 404]


def test_a_string_is_never_a_path(client, inputs, tmp_path):
    inputs.to_csv(path := str(tmp_path / "new.csv"), index=False)
    bodies = [{"json": body} for body in (path, [path], [[path]], {"data": path})]
    for body in *bodies, {"content": path}, {"files": {"file": (path, b"")}}:
        assert client.post("/predict", **body).status_code == 422, body


def test_requests_past_a_limit_never_reach_the_model(orders, rows, monkeypatch):
    monkeypatch.setattr(nn.Predictor, "raw_outputs", None)
    client, large = client_of(orders), b" " * 16_000_001
    many = f"a,b,{MARKUP}\n" + "1,2,red\n" * 100_001
    for url, body, limit in [
        ("/predict", {"content": large}, "16,000,000 bytes"),
        ("/predict", {"content": iter([large])}, "16,000,000 bytes"),  # It has no Content-Length.
        ("/predict", {"content": gzip.compress(large, 1) * 4}, "64,000,000 bytes once"),
        ("/predict", {"content": many}, "100,000 rows"),
        ("/predict", {"json": [{}] * 100_001}, "100,000 rows"),
        ("/predict", {"content": "[" * 1_000_001}, "1,000,000 opening brackets"),
        ("/predict", {"json": [{i: 1} for i in range(3000)]}, "5,000,000 cells"),
        ("/predict?explain", {"json": rows[:1] * 1001}, "1,000 rows to explain"),
    ]:
        status, error = refusal(client.post(url, **body))
        assert status == 413 and f"limit of {limit}" in error


def test_arrays_and_answers_past_a_limit(tmp_path, monkeypatch):
    (model := nn.MLP([nn.Dense(51)])).initialize(None, 1)
    model.save(tmp_path / "model")
    client = client_of(tmp_path / "model")
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 1_000_000)
    for count, limit in (100_000, "cells in its answer"), (100_001, "rows"), (200_000, "unpacked"):
        np.savez_compressed(file := io.BytesIO(), x=np.zeros((count, 1)))
        status, error = refusal(client.post("/predict", content=file.getvalue()))
        assert status == 413 and limit in error


def test_predicting_needs_the_key_and_the_open_routes_show_no_training_cells(orders, client, rows):
    keyed = client_of(orders, key="s3cret")
    for header in "", "s3cret", "Bearer", "Bearer s3cre", "Basic s3cret":
        refused = keyed.post("/predict?bad", json=rows[0], headers={"Authorization": header})
        assert refused.status_code == 401 and refused.headers["WWW-Authenticate"] == "Bearer"
    answer = keyed.post("/predict", json=rows[0], headers={"Authorization": "bearer s3cret"})
    assert answer.json() == client.post("/predict", json=rows[0]).json()
    assert keyed.get("/health").json() == {"status": "ok"}
    for path in "/", "/openapi.json":
        assert "日本語" in client.get(path).text and "日本語" not in keyed.get(path).text
        assert keyed.get(path).status_code == 200 and "s3cret" not in keyed.get(path).text
