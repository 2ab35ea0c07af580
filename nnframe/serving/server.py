"""Listens on a port, and runs uvicorn there in one process or several."""

import errno
import gc
import ipaddress
import logging
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.supervisors import Multiprocess

from nnframe.backends.system import available_cores
from nnframe.errors import NNFrameError, warn
from nnframe.serving import limits

SHUTDOWN_SECONDS = 60  # A client that never reads its answer holds up a shutdown for this long.


def listen(host: str, port: int, keyed: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise NNFrameError(
                f"Port {port} of {host} is taken. Stop what listens there, or give another --port."
            ) from None
        raise NNFrameError(
            f"Cannot listen on port {port} of {host!r} ({error}). Give another --host or --port."
        ) from None
    # Connections inherit it. An answer is sent in two parts, and the second must not wait.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not (keyed or ipaddress.ip_address(address[0]).is_loopback):
        warn(
            f"Anyone who can reach {host} can use the model. Set NNFRAME_API_KEY to ask for a key, "
            "or leave out --host."
        )
    return listener


def run(make_app: Callable[[], Any], listener: socket.socket, workers: int) -> None:
    """Returns after SIGTERM or Ctrl-C. Each worker calls `make_app`, which must be picklable."""
    config = uvicorn.Config(
        partial(_frozen, make_app),
        factory=True,
        workers=workers,
        http=Connection,
        ws="none",
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        timeout_worker_healthcheck=SHUTDOWN_SECONDS,  # A large model takes long to load.
        # The libraries' messages may quote a request.
        access_log=False,
        log_level=logging.CRITICAL,
        log_config={
            "version": 1,
            "disable_existing_loggers": False,
            "loggers": {"python_multipart": {"level": "CRITICAL"}},
        },
    )
    with suppress(KeyboardInterrupt):  # uvicorn raises the signal again once it has finished.
        if workers == 1:
            uvicorn.Server(config).run([listener])
        else:
            os.environ["OMP_NUM_THREADS"] = str(available_cores() // workers or 1)
            _Workers(config, [listener]).run()


def _frozen(make_app: Callable[[], Any]) -> Any:
    """Spares the garbage collector the model and the modules, and the requests in flight."""
    app = make_app()
    gc.freeze()
    gc.set_threshold(20_000)
    return app


class Connection(HttpToolsProtocol):
    """Closes when no request has come for long. uvicorn does so only for silence after an answer.

    It looks now and then, which costs a request nothing.
    """

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._close_if_idle(since=None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_look.cancel()
        super().connection_lost(exc)

    def _close_if_idle(self, since: object) -> None:
        """A `cycle` is the last request whose headers have all arrived."""
        idle = self.cycle is None or self.cycle.response_complete
        if (state := (self.cycle, idle)) == since and idle:
            self.transport.close()
        else:
            self._next_look = self.loop.call_later(limits.IDLE_SECONDS, self._close_if_idle, state)


class _Workers(Multiprocess):
    def terminate_all(self) -> None:
        """While this process held the port, new clients would connect and get no answer."""
        self.sockets[0].close()
        super().terminate_all()
