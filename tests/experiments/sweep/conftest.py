import shutil
from pathlib import Path

import pytest

EXPERIMENT = """\
type: Sweep
experiment:
  dataset: {type: Table, path: diabetes.csv, target: progression}
  epochs: 3
  batch_size: 8
  gradient_check: false
  model: {layers: [{type: Dense, nout: 4, activation: relu}, Dense], learning_rule: SGD}
  callbacks: [hazards.py:Hazard]
"""


@pytest.fixture
def sweep_file(root, tmp_path, monkeypatch):
    """Writes a sweep whose own settings begin on line 9, in a folder other than the working one."""
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "project"
    folder.mkdir()
    shutil.copy(root / "datasets/diabetes.csv", folder)
    shutil.copy(Path(__file__).with_name("hazards.py"), folder)

    def write(text):
        (folder / "sweep.yaml").write_text(EXPERIMENT + text)
        return Path("project/sweep.yaml")

    return write
