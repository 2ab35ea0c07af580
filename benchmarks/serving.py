"""`nnframe serve` against CatBoost behind the same Starlette and uvicorn, on a table's rows.

    python benchmarks/serving.py adult.data [--target 14] [--model RUN]

Each request holds one row of JSON. Each server has one core, and the clients have another. Both
models have their default settings. It needs Linux, for a process's CPU time and memory.
"""

import argparse
import asyncio
import itertools
import json
import multiprocessing
import os
import select
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from harness import print_table

CLIENTS, ROUNDS = 32, 7
CORES = sorted(os.sched_getaffinity(0))
NNFRAME = [sys.executable, "-m", "nnframe"]


class Server(NamedTuple):
    pid: int
    port: int

    def cpu_seconds(self) -> float:
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in threads) / 1e9

    def megabytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmRSS:")[2].split()[0]) * 1024 / 1e6


class Load(NamedTuple):
    per_second: float
    median: float
    cpu: float  # The server's seconds for each request.
    answers: list[tuple[int, bytes]]  # Each with the number of its row.


def catboost_app(path: str, names: list[str], batched: bool):
    """The model runs on the event loop, which is quicker than in a thread."""
    from catboost import CatBoostClassifier
    from starlette.responses import JSONResponse
    from starlette.routing import Route, Router

    model, waiting = CatBoostClassifier().load_model(path), []
    labels = model.classes_.tolist()
    columns = [f"probability_{label}" for label in labels]

    def answer(rows):
        cells = [[row[name] for name in names] for row in rows]
        return [
            {"prediction": labels[own.index(max(own))], **dict(zip(columns, own, strict=True))}
            for own in model.predict_proba(cells, thread_count=1).tolist()
        ]

    async def alone(request):
        return JSONResponse({"predictions": answer([await request.json()])})

    async def together(request):
        row, answers = await request.json(), []
        waiting.append((row, answers))
        await asyncio.sleep(0)
        if not answers:
            for (_, own), result in zip(waiting, answer([row for row, _ in waiting]), strict=True):
                own.append(result)
            waiting.clear()
        return JSONResponse({"predictions": answers})

    return Router([Route("/predict", together if batched else alone, methods=["POST"])])


def run_catboost(listener: socket.socket, *settings) -> None:
    from nnframe.serving.server import run

    run(lambda: catboost_app(*settings), listener, 1)


@contextmanager
def catboost_server(*settings) -> Iterator[Server]:
    from nnframe.serving.server import listen

    with listen("127.0.0.1", 0, False) as listener:
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=run_catboost, args=(listener, *settings))
        process.start()
        try:
            yield Server(process.pid, listener.getsockname()[1])
        finally:
            process.kill()


@contextmanager
def nnframe_server(model: Path) -> Iterator[Server]:
    command = [*NNFRAME, "serve", model, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process.pid, int(process.stdout.readline().rpartition(":")[2]))
        finally:
            process.kill()


def load(server: Server, requests: Iterator[tuple[int, bytes]], count: int, clients: int) -> Load:
    """Each client keeps its connection, and sends a request once it has the last one's answer.

    An HTTP library would take more time for a request than the servers do.
    """
    sockets = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(clients)]
    by_number, poll = {each.fileno(): each for each in sockets}, select.epoll()
    left, pending, answers, delays = itertools.islice(requests, count), {}, [], []

    def send(number: int) -> None:
        for row, request in itertools.islice(left, 1):
            pending[number] = [row, time.perf_counter(), b""]
            by_number[number].sendall(request)

    start, cpu = time.perf_counter(), server.cpu_seconds()
    for number in by_number:
        poll.register(number, select.EPOLLIN)
        send(number)
    while pending:
        for number, _ in poll.poll(30) or sys.exit("An answer was lost."):
            pending[number][2] += by_number[number].recv(4096) or sys.exit("The server hung up.")
            if pending[number][2].endswith(b"]}"):
                row, sent, answer = pending.pop(number)
                delays.append(time.perf_counter() - sent)
                answers.append((row, answer))
                send(number)
    seconds, cpu = time.perf_counter() - start, server.cpu_seconds() - cpu
    for each in poll, *sockets:
        each.close()
    return Load(count / seconds, statistics.median(delays), cpu / count, answers)


def as_request(row: dict) -> bytes:
    body = json.dumps(row).encode()
    head = "POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def compare(servers: dict[str, Server], requests: Iterator[tuple[int, bytes]]) -> None:
    loads = {(name, clients): [] for clients in (CLIENTS, 1) for name in servers}
    for _ in range(1 + ROUNDS):  # The first warms up.
        for (name, clients), own in loads.items():
            own.append(load(servers[name], requests, 1000 if clients == 1 else 3000, clients))

    def median(name: str, clients: int, figure: str) -> float:
        return statistics.median(getattr(each, figure) for each in loads[name, clients][1:])

    figures = [
        (f"requests a second, {CLIENTS} clients", CLIENTS, "per_second", 1),
        (f"server's CPU µs a request, {CLIENTS} clients", CLIENTS, "cpu", 1e6),
        ("median µs, one client", 1, "median", 1e6),
        ("server's CPU µs a request, one client", 1, "cpu", 1e6),
    ]
    rows = []
    for title, clients, figure, unit in figures:
        values = [median(name, clients, figure) * unit for name in servers]
        rows.append([title, *(f"{v:,.0f}" for v in values), f"{values[0] / values[1]:.2f}"])
    print_table(["", *servers, "nnframe / CatBoost"], rows)


def endure(server: Server, requests: Iterator[tuple[int, bytes]], expected: list[dict]) -> None:
    right, memory = 0, [server.megabytes()]
    for _ in range(5):
        for row, answer in load(server, requests, 20_000, CLIENTS).answers:
            right += json.loads(answer.partition(b"\r\n\r\n")[2])["predictions"] == [expected[row]]
        memory.append(server.megabytes())
    print(f"\n{right:,} of 100,000 answers equal those of nnframe predict in every digit.")
    print("Resident MB, before and after each 20,000:", *(f"{each:.1f}" for each in memory))


def main() -> None:
    import pandas as pd
    from catboost import CatBoostClassifier

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file", help="a CSV file without a header, whose target is a class")
    parser.add_argument("--target", default="14", help="the number of the target's column")
    parser.add_argument("--model", type=Path, help="the default model, if it is trained already")
    arguments = parser.parse_args()
    x = pd.read_csv(arguments.file, header=None, skipinitialspace=True).rename(columns=str)
    y = x.pop(arguments.target)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model, out, trees = (
            arguments.model or folder / "run",
            folder / "out.jsonl",
            folder / "trees",
        )
        fit = ["fit", arguments.file, "--target", arguments.target, "--out", model]
        for command in fit, ["predict", model, arguments.file, "--out", out]:
            if not (command is fit and arguments.model):
                subprocess.run([*NNFRAME, *map(str, command)], check=True, capture_output=True)
        categories = list(x.select_dtypes(exclude="number"))
        peer = CatBoostClassifier(cat_features=categories, verbose=0, allow_writing_files=False)
        peer.fit(x, y).save_model(trees)

        os.sched_setaffinity(0, CORES[:1])  # The servers inherit it.
        servers = {"nnframe": stack.enter_context(nnframe_server(model))}
        for name, batched in ("CatBoost", False), ("CatBoost, in batches", True):
            servers[name] = stack.enter_context(catboost_server(str(trees), list(x), batched))
        os.sched_setaffinity(0, CORES[-1:])
        requests = itertools.cycle(enumerate(map(as_request, x.to_dict("records"))))
        compare(servers, requests)
        endure(servers["nnframe"], requests, list(map(json.loads, out.read_text().splitlines())))


if __name__ == "__main__":
    main()
