"""The command line: arguments in, text and an exit status out."""

import gc
import importlib
import sys
from typing import NoReturn

from nnframe.cli.arguments import parse


def main(argv: list[str] | None = None) -> NoReturn:
    arguments = parse(sys.argv[1:] if argv is None else argv)
    from nnframe.cli.terminal import Terminal

    # A command's module is imported only now, so that each pays for its own needs alone.
    module, function = arguments.command.split(":")
    command = getattr(importlib.import_module(f"nnframe.cli.{module}"), function)
    status = Terminal(arguments.quiet).carry_out(lambda: command(arguments))
    gc.freeze()  # Or Python would search every module for garbage on its way out.
    sys.exit(status)
