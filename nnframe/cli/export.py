"""nnframe export."""

import logging
from argparse import Namespace

from nnframe.cli.info import open_model
from nnframe.errors import NNFrameError
from nnframe.export import save_onnx

log = logging.getLogger("nnframe")


def export(arguments: Namespace) -> None:
    if arguments.out.suffix.lower() != ".onnx":
        raise NNFrameError(f"{arguments.out}: the file to write must have a name ending in .onnx.")
    save_onnx(open_model(arguments), arguments.out)
    log.info(f"Wrote {arguments.out}")
