"""Downloads, from a stand-in for the hub that these tests run."""

import hashlib
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn

constants = pytest.importorskip("huggingface_hub.constants")

NAME, COMMIT = "someone/tiny", "c0ffee00" * 5


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append(self.path)
        name, _, rest = self.path[1:].partition("/resolve/")
        revision, _, file = rest.partition("/")
        if name == "someone/gated":
            return self.refuse(403, "GatedRepo")
        if name != NAME:
            return self.refuse(401, "RepoNotFound")
        if revision not in ("main", COMMIT):
            return self.refuse(404, "RevisionNotFound")
        if not (hub.folder / file).is_file():
            return self.refuse(404, "EntryNotFound")
        body = (hub.folder / file).read_bytes()
        headers = {"ETag": hashlib.sha256(body).hexdigest(), "Content-Length": len(body)}
        self.answer(200, headers | {"X-Repo-Commit": COMMIT})
        return b"" if file == hub.cut else body

    def do_GET(self):
        self.wfile.write(self.do_HEAD() or b"")

    def refuse(self, status, code):
        if self.server.is_mirror:
            return self.answer(404, {})
        return self.answer(status, {"X-Error-Code": code, "X-Repo-Commit": COMMIT})

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def point_at(monkeypatch, address):
    endpoint = "http://{}:{}".format(*address)
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)


@pytest.fixture
def hub(gpt2, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.folder, server.requests, server.cut, server.is_mirror = gpt2, [], None, False
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    point_at(monkeypatch, server.server_address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # The client waits between its tries.
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def disconnect(monkeypatch):
    with socket.socket() as deaf:  # It never listens, so a connection is refused.
        deaf.bind(("127.0.0.1", 0))
        yield lambda: point_at(monkeypatch, deaf.getsockname())


def assert_one_message(outcome, words):
    lines = [line for line in outcome.err.splitlines() if line and "B/s" not in line]
    assert outcome.status == 2 and len(lines) == 1 and words in lines[0], outcome.err


@pytest.mark.parametrize("is_mirror", [False, True])
def test_what_was_downloaded_works_without_the_network(hub, gpt2, is_mirror, disconnect):
    hub.is_mirror, expected = is_mirror, nn.Predictor.from_pretrained(gpt2).generate("a", 5)
    assert nn.Predictor.from_pretrained(NAME).generate("a", 5) == expected
    disconnect()
    for revision in None, COMMIT:
        assert nn.Predictor.from_pretrained(NAME, revision).generate("a", 5) == expected


def test_a_run_records_the_commit_and_then_asks_the_hub_nothing(hub, cli):
    x = np.arange(40).reshape(10, 4)
    np.savez("rows.npz", x=x, y=x + 1)
    layers = f"[{{type: Pretrained, model: {NAME}, revision: main}}]"
    Path("exp.yaml").write_text(
        f"dataset: {{type: Arrays, x: rows.npz}}\nmodel: {{layers: {layers}}}"
    )
    assert cli("run", "exp.yaml", "epochs=1", "--out", "run").status == 0
    assert f"revision: {COMMIT}" in Path("run/config.yaml").read_text()
    hub.requests.clear()
    assert cli("resume", "run", "epochs=2").status == cli("generate", "run").status == 0
    assert not hub.requests


def test_the_hubs_variables_are_honoured_and_downloads_show_progress(hub, tmp_path):
    others = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    variables = {"HF_ENDPOINT": constants.ENDPOINT, "HF_HOME": str(tmp_path / "home")}
    variables["TQDM_POSITION"] = "-1"  # The client then draws its bars without a terminal too.
    line = [sys.executable, "-m", "nnframe", "generate", NAME, "--prompt", "abc", "--length", "1"]
    done = subprocess.run(line, env=others | variables, capture_output=True, text=True)
    assert done.stdout.startswith("abc") and "model.safetensors: 100%" in done.stderr
    assert list(tmp_path.glob(f"home/hub/*/snapshots/{COMMIT}/model.safetensors"))


def test_a_gated_model(hub, cli):
    assert_one_message(cli("generate", "someone/gated"), "someone/gated is gated. Accept its terms")


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_misspelt_name_or_revision(hub, cli, is_mirror):
    hub.is_mirror = is_mirror
    assert_one_message(cli("generate", "someone/tinny"), "Check the spelling")
    with pytest.raises(nn.NNFrameError, match="revision 'mian'"):
        nn.Pretrained(NAME, "mian").tokenize([])


def test_no_network(hub, cli, disconnect, monkeypatch):
    disconnect()
    assert_one_message(cli("generate", NAME), "cannot be reached")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_one_message(cli("generate", NAME), "HF_HUB_OFFLINE is set")


def test_a_truncated_download_is_not_kept(hub, cli):
    hub.cut = "model.safetensors"
    assert_one_message(cli("generate", NAME), "the download of model.safetensors did not finish")
    hub.cut = None
    assert cli("generate", NAME).status == 0


def test_a_truncated_file_in_the_cache_is_named(hub, cli, tmp_path):
    assert cli("generate", NAME).status == 0
    (path,) = tmp_path.glob("cache/*/snapshots/*/model.safetensors")
    path.write_bytes(path.read_bytes()[:-1])
    assert_one_message(cli("generate", NAME), f"Delete {path.resolve()}")
    path.resolve().unlink()
    assert cli("generate", NAME).status == 0


def test_pickled_weights_are_not_downloaded(hub, gpt2, cli, tmp_path):
    (gpt2 / "model.safetensors").rename(gpt2 / "pytorch_model.bin")
    assert_one_message(cli("generate", NAME), "has only pickled weights")
    assert not list(tmp_path.glob("cache/**/pytorch_model.bin"))
