"""The command line: arguments in, text and an exit status out."""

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
    sys.exit(Terminal(arguments.quiet).carry_out(lambda: command(arguments)))
