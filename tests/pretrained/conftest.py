import pytest

from tests.pretrained.checkpoints import write_bert, write_gpt2


@pytest.fixture
def bert(tmp_path):
    return write_bert(tmp_path / "bert")


@pytest.fixture
def gpt2(tmp_path):
    return write_gpt2(tmp_path / "gpt2")
