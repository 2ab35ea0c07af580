"""The command nnframe serve."""

import os
import re
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from nnframe.cli.models import open_model
from nnframe.errors import NNFrameError, require

KEY = "NNFRAME_API_KEY"


def serve(arguments: Namespace) -> None:
    for module in "starlette", "uvicorn", "httptools", "python_multipart":
        require(module, "'nnframe[serve]'", "Serving")
    from nnframe.serving import server

    host, port, workers = arguments.host, arguments.port, arguments.workers
    if not 0 <= port <= 65535:
        raise NNFrameError(f"--port must be from 0 to 65535, got {port}.")
    if workers < 1:
        raise NNFrameError(f"--workers must be 1 or more, got {workers}.")
    if not re.fullmatch(r"[!-~]+", os.environ.get(KEY, "unset")):
        raise NNFrameError(f"{KEY} must be ASCII without spaces, and not empty. Mend or unset it.")
    app = _app(arguments)  # So a bad model gets one message, and not one from each worker.
    with server.listen(host, port, KEY in os.environ) as listener:
        address = f"[{host}]" if ":" in host else host
        ready = f"Serving {arguments.model} at http://{address}:{listener.getsockname()[1]}"
        print(ready, flush=True)
        server.run(partial(_app, arguments) if workers > 1 else lambda: app, listener, workers)


def _app(arguments: Namespace) -> Any:
    from nnframe.serving.app import make_app

    title = Path(os.path.abspath(arguments.model)).name.encode(errors="replace").decode()
    return make_app(open_model(arguments), title, os.environ.get(KEY))
