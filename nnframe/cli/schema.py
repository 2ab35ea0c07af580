"""nnframe schema."""

import json
from argparse import Namespace

from nnframe.config.schema import json_schema
from nnframe.experiments import Experiment, Train


def schema(arguments: Namespace) -> None:
    print(json.dumps(json_schema(Experiment, Train), indent=2, allow_nan=False))
