"""The command, and real connections."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import httpx2
import pytest

import nnframe as nn
from nnframe.serving import limits, server
from tests.serving.conftest import MARKUP, running


def begin_request(port, body):
    """A connection whose request the server has begun to read. The body is still to be sent."""
    connection = socket.create_connection(("127.0.0.1", port), timeout=60)
    head = f"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
    connection.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
    assert b"100 Continue" in connection.recv(100)
    return connection


def answer_on(connection):
    with connection, http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.loads(response.read())


def post(port, path="/predict", **body):
    return httpx2.post(f"http://127.0.0.1:{port}{path}", **body, timeout=60, trust_env=False)


def test_slow_vanished_and_costly_requests_hold_up_no_other(orders, rows, monkeypatch, caplog):
    body, explainer = json.dumps(rows[0]).encode(), nn.explanations.Explainer
    started, release, terms = threading.Event(), threading.Event(), explainer.terms
    monkeypatch.setattr(
        explainer, "terms", lambda *a: (started.set(), release.wait(), terms(*a))[2]
    )
    with running(orders) as port:
        slow = begin_request(port, body)
        slow.sendall(body[:9])
        begin_request(port, body).close()
        costly = threading.Thread(
            target=post, args=(port, "/predict?explain"), kwargs={"json": rows}
        )
        costly.start()
        try:
            assert started.wait(60)
            expected = post(port, json=rows[0]).json()
        finally:
            release.set()
        slow.sendall(body[9:])
        assert answer_on(slow) == (200, expected)
        monkeypatch.setattr(limits, "BODY_SECONDS", 0.05)
        assert answer_on(begin_request(port, body))[0] == 408
        costly.join()
    assert "ERROR" not in caplog.text


def test_a_connection_without_a_request_is_closed_and_one_with_a_request_is_not(
    orders, rows, monkeypatch
):
    body, half = json.dumps(rows[0]).encode(), b"GET /health HTTP/1.1\r\nHost: x\r\n"
    monkeypatch.setattr(limits, "IDLE_SECONDS", 0.5)
    with running(orders) as port:
        post(port, json=rows[0])  # Now the server has started.
        busy = begin_request(port, body)
        others = [socket.create_connection(("127.0.0.1", port), timeout=60) for _ in range(3)]
        others[1].sendall(half)
        others[2].sendall(half + b"\r\n")
        with http.client.HTTPResponse(others[2]) as response:
            response.begin()
            response.read()
        others[2].sendall(half)
        for connection in others:
            with connection:
                assert connection.recv(100) == b""
        busy.sendall(body)
        assert answer_on(busy)[0] == 200


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_finishes_a_request_and_the_log_holds_no_cell(orders, rows, workers):
    command = [sys.executable, "-m", "nnframe", "serve", orders, "--port=0", f"--workers={workers}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, start_new_session=True) as process:
        try:
            ready = process.stdout.readline()
            assert ready.startswith(f"Serving {orders} at http://127.0.0.1:")
            port, body = int(ready.rpartition(":")[2]), json.dumps(rows[0]).encode()
            assert post(port, json=rows[0] | {MARKUP: "private"}).json()["warnings"]
            assert post(port, json=rows[0] | {"a": "private"}).status_code == 422
            form = {"Content-Type": "multipart/form-data; boundary=b"}
            assert post(port, content="private", headers=form).status_code == 422
            expected, in_flight = post(port, json=rows[0]).json(), begin_request(port, body)
            process.terminate()
            with suppress(ConnectionError):
                while True:
                    socket.create_connection(("127.0.0.1", port)).close()
                    time.sleep(0.05)
            in_flight.sendall(body)
            assert answer_on(in_flight) == (200, expected)
            assert (process.communicate(timeout=60), process.returncode) == (("", ""), 0)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_a_taken_port_gets_one_message(orders, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = cli("serve", orders, "--port", port, "--workers", 2)
    assert done.status == 2 and done.err.count("\n") == 1
    assert done.err.startswith(f"Port {port} of 127.0.0.1 is taken.")


@pytest.mark.parametrize(
    "host, key, warns",
    [("0.0.0.0", None, True), ("0.0.0.0", "k", False), ("127.0.0.1", None, False)],
)
def test_listening_beyond_this_machine_without_a_key_warns(
    orders, cli, monkeypatch, host, key, warns
):
    create = socket.create_server  # The test itself stays on this machine.
    monkeypatch.setattr(socket, "create_server", lambda *a, **k: create(("127.0.0.1", 0)))
    monkeypatch.setattr(server, "run", lambda *arguments: None)
    if key:
        monkeypatch.setenv("NNFRAME_API_KEY", key)
    done = cli("serve", orders, "--host", host)
    assert done.status == 0 and ("Set NNFRAME_API_KEY" in done.err) == warns


def test_bad_settings(orders, cli, monkeypatch):
    assert "--port must be" in cli("serve", orders, "--port", 70000).err
    assert "--workers must be" in cli("serve", orders, "--workers", 0).err
    assert cli("serve", "missing.safetensors", "--workers", 2).status == 2
    monkeypatch.setenv("NNFRAME_API_KEY", "")
    assert "not empty" in cli("serve", orders).err
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install 'nnframe[serve]'" in cli("serve", orders).err
