"""The command line: arguments in, text and an exit status out."""

import gc
import importlib
import os
import signal
import sys
from contextlib import suppress
from typing import Any, NoReturn


def main(argv: list[str] | None = None) -> NoReturn:
    _on_stop_signals(_exit_at_once)  # The imports below take most of the start-up.
    from nnframe.cli.arguments import parse
    from nnframe.cli.streams import guarded_streams

    try:
        with guarded_streams():
            arguments = parse(sys.argv[1:] if argv is None else argv)
            from nnframe.cli import terminal

            # A command's module is imported only now, so that each loads only what it needs.
            module, function = arguments.command.split(":")
            command = getattr(importlib.import_module(f"nnframe.cli.{module}"), function)
            terminal.route_messages(arguments.quiet)
            _on_stop_signals(signal.default_int_handler)
            status = terminal.run(command, arguments)
    finally:
        _on_stop_signals(signal.default_int_handler)
    gc.freeze()  # Otherwise Python would search every module for garbage on its way out.
    sys.exit(status)


def _on_stop_signals(handler: Any) -> None:
    signal.signal(signal.SIGTERM, handler)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # A shell's background job ignores it.
        signal.signal(signal.SIGINT, handler)


def _exit_at_once(*signal_and_frame: object) -> NoReturn:
    """An import may swallow a KeyboardInterrupt or turn it into another error."""
    with suppress(OSError):
        os.write(2, b"Interrupted.\n")
    os._exit(130)
