"""The commands and their options."""

import argparse
import sys
from pathlib import Path

from nnframe.errors import suggest
from nnframe.version import __version__

STATUSES = "Exit status: 0 done, 1 the experiment failed, 2 bad input, 130 interrupted."


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "nnframe", description="Gradient-checked neural networks on a CPU.", epilog=STATUSES
    )
    if sys.version_info >= (3, 14):
        parser.color = False  # Its escapes would be spelled out like any others.
    version = f"nnframe {__version__}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, function: str, purpose: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=purpose, epilog=STATUSES)
        sub.set_defaults(command=function)
        quiet = "no progress; only results and warnings"
        sub.add_argument("--quiet", action="store_true", help=quiet)
        sub.add_argument("--version", action="version", version=version)
        return sub

    def overrides(sub: argparse.ArgumentParser, example: str) -> None:
        purpose = f"such as {example}"
        sub.add_argument("overrides", nargs="*", default=[], metavar="key.path=value", help=purpose)

    def out(sub: argparse.ArgumentParser, purpose: str, metavar: str = "DIR") -> None:
        sub.add_argument("--out", type=Path, metavar=metavar, help=purpose)

    def model(sub: argparse.ArgumentParser, nargs: str | None = None, more: str = "") -> None:
        purpose = f"a model file, or a run's or a sweep's directory{more}"
        sub.add_argument("model", type=Path, nargs=nargs, help=purpose)
        sub.add_argument(
            "--class",
            action="append",
            default=[],
            dest="classes",
            metavar="FILE.py:NAME",
            help="a class of your own that the model uses; may be repeated",
        )

    new_directory = "the run directory (default: a new runs/<name>-<n>)"

    sub = command("fit", "experiments:fit", "Train a model on a table or photos, with no settings.")
    sub.add_argument("file", help="a CSV, Parquet or Excel file, or a folder of photos")
    column = "the column of a table to predict; may be repeated"
    sub.add_argument("--target", action="append", metavar="COLUMN", help=column)
    sub.add_argument("--preset", choices=["best"], help="a table's most accurate model; slower")
    overrides(sub, "dataset.drop=[id]")
    out(sub, new_directory)

    sub = command("predict", "models:predict", "Predict for the rows of a file, or for photos.")
    model(sub)
    sub.add_argument("file", type=Path, help="the rows; or a photo, or a folder of them")
    purpose = "add bounds that hold this share of the true values, such as 0.9"
    sub.add_argument("--interval", type=float, metavar="LEVEL", help=purpose)
    sub.add_argument("--explain", action="store_true", help="add the effect of each column")
    purpose = "count a cell that cannot be read as missing, and name it in the column bad_cells"
    sub.add_argument("--skip-bad-cells", action="store_true", help=purpose)
    purpose = "a .csv, .tsv, .parquet, .xlsx or .jsonl file (default: CSV on standard output)"
    out(sub, purpose, "FILE")

    sub = command("serve", "serve:serve", "Answer HTTP requests with a model's predictions.")
    model(sub)
    purpose = "the address to listen on (default: 127.0.0.1, which only this machine can reach)"
    sub.add_argument("--host", default="127.0.0.1", help=purpose)
    sub.add_argument("--port", type=int, default=8000, help="(default: 8000; 0 takes a free one)")
    purpose = "processes that answer, each with a copy of the model (default: 1)"
    sub.add_argument("--workers", type=int, default=1, metavar="N", help=purpose)

    sub = command("generate", "models:generate", "Continue a text with a language model.")
    model(sub, more="; or a Hugging Face name or folder")
    for flag, kind, metavar, purpose in [
        ("--prompt", str, "TEXT", "the text to continue (default: none)"),
        ("--length", int, "N", "the most tokens to add (default: 200)"),
        ("--temperature", float, "T", "divides the logits; 0 takes the likeliest (default: 1)"),
        ("--top-k", int, "K", "draw from the K likeliest tokens"),
        ("--top-p", float, "P", "draw from the likeliest tokens whose chances add up to P"),
        ("--seed", int, "N", "the same seed gives the same text (default: 0)"),
    ]:
        sub.add_argument(flag, type=kind, metavar=metavar, help=purpose)

    sub = command("run", "experiments:run", "Run an experiment file.")
    sub.add_argument("file", help="the experiment, in YAML")
    overrides(sub, "epochs=5")
    out(sub, new_directory)

    sub = command("check", "experiments:check", "Check an experiment's gradients; train nothing.")
    sub.add_argument("file", help="the experiment, in YAML")
    overrides(sub, "method=full")
    out(sub, "a directory for the findings")

    sub = command(
        "resume", "experiments:resume", "Continue a stopped run, or extend a finished one."
    )
    sub.add_argument("file", metavar="DIR", help="the run directory")
    overrides(sub, "epochs=50")

    sub = command("compare", "compare:compare", "Rank runs, and tell differences from noise.")
    sub.add_argument("runs", type=Path, nargs="+", metavar="DIR", help="runs, or sweeps of them")
    sub.add_argument("--metric", help="what to rank by (default: accuracy, rmse or cost)")
    out(sub, "a .csv file or an .html page to write as well", "FILE")

    sub = command("export", "models:export", "Write a model as ONNX, with its preprocessing.")
    model(sub)
    sub.add_argument("out", type=Path, metavar="file", help="the file to write, such as model.onnx")

    command("schema", "experiments:schema", "Print a JSON Schema of experiment files, for editors.")

    sub = command("info", "models:info", "Describe this installation, or a model.")
    model(sub, "?")

    if not argv or argv[0].startswith("-"):
        return parser.parse_args(argv or ["--help"])
    if argv[0] not in commands.choices:
        hint = suggest(argv[0], commands.choices)
        parser.exit(2, f"nnframe has no command {argv[0]!r}. {hint}\n")
    arguments = commands.choices[argv[0]].parse_intermixed_args(argv[1:])
    if "overrides" in arguments:  # They may stand before the file as well as after it.
        words = [arguments.file, *arguments.overrides]
        arguments.file = next((w for w in words if "=" not in w or Path(w).exists()), words[0])
        words.remove(arguments.file)
        arguments.file, arguments.overrides = Path(arguments.file), words
    return arguments
