"""A `Text` with the other features of a run: every pair of these values meets in some run."""

import json
from pathlib import Path

import numpy as np
import pytest

import nnframe as nn
from tests.combinations.test_combinations import PARTS, command, contents, pairwise_cases, pd
from tests.pretrained.checkpoints import write_gpt2

__all__ = ["command"]

FACTORS = {
    "model": ["transformer", "recurrent", "pretrained"],
    "ensemble": [1, 2],
    "fold": [None, 1],
    "epoch_rows": [None, 25],
    "dtype": ["float16", "float32"],
    "refit": [False, True],
}
STEPS = 6


def experiment(case):
    dataset = {"type": "Text", "path": "book.txt", "steps": STEPS, "epoch_rows": case["epoch_rows"]}
    dataset |= {"fold": [case["fold"], 3]} if case["fold"] else {}
    middle = {"type": "Transformer", "depth": 1, "heads": 2, "causal": True, "dropout": 0.1}
    if case["model"] == "recurrent":
        middle = {"type": "GRU", "nout": 4, "sequence": True}
    layers = [{"type": "Embedding", "size": 4, "nout": 4}, middle, "Dense"]
    if case["model"] == "pretrained":
        write_gpt2(Path("gpt2"))
        dataset["tokenizer"], layers = "gpt2", [{"type": "Pretrained", "model": "gpt2"}]
    return {
        "dataset": dataset,
        "model": {"layers": layers},
        "epochs": 2,
        "batch_size": 16,
        "ensemble": case["ensemble"],
        "refit": case["refit"],
        "backend": {"dtype": case["dtype"], "threads": 1},
        "callbacks": [f"{PARTS}:Witness"],
        "gradient_check": False,
    }


CASES = [case | {"ranks": 1} for case in pairwise_cases(FACTORS)]
CASES.append(CASES[0] | {"ranks": 2})


@pytest.mark.parametrize("case", CASES, ids=lambda c: "-".join(map(str, c.values())))
def test_a_run_on_a_text_keeps_its_promises(case, command):
    ranks = case["ranks"]
    text = "".join(np.random.default_rng(0).choice(list("abc\n"), 60 * STEPS + 1))
    Path("book.txt").write_text(text)
    Path("exp.yaml").write_text(json.dumps(experiment(case)))
    status, _, err = command(ranks, "run", "exp.yaml", "--out", "run")
    assert status == 0, err

    held_out = pd.read_csv("run/held_out.csv")
    for trained, _ in json.loads(Path("members.json").read_text()):
        assert max(trained) + STEPS <= held_out.row.min() * STEPS
    predictor, test = nn.load("run"), held_out[held_out.split == "test"]
    ids, places = (
        predictor.target.tokenizer.encode(text),
        np.add.outer([*test.row * STEPS], range(STEPS)),
    )
    chances = np.take_along_axis(predictor.predict_proba(ids[places]), ids[places + 1, None], -1)
    scores = json.loads(Path("run/result.json").read_text())["metrics"]["test"]
    assert (scores["cost"] == pytest.approx(-np.log(chances).mean(), rel=1e-5)) != case["refit"]
    assert scores["log_loss"] == pytest.approx(test.log_loss.mean(), rel=1e-5)
    assert command(1, "generate", "run", "--prompt", "ab", "--length", "9")[1].startswith("ab")

    Path("interrupt").touch()
    assert command(ranks, "run", "exp.yaml", "--out", "broken")[0] == 130
    assert command(ranks, "resume", "broken")[0] == 0
    for name in "model.safetensors", "history.csv", "held_out.csv":
        assert contents("broken")[name] == contents("run")[name], name
    assert command(1, "compare", "run", "broken")[0] == 0


def test_a_sweep_on_a_text_has_a_winner_that_generates(command):
    Path("book.txt").write_text("abc\n" * 90)
    train = nn.Train(nn.Text("book.txt", STEPS), nn.MLP([nn.Embedding(4, 8), nn.Dense()]), 9)
    axes = {"model.learning_rule.learning_rate": [0.0, 0.1]}
    nn.Sweep(train, axes, workers=1).run("sweep")
    assert nn.load("sweep").generate("ab", 6, temperature=0) == "abc\nabc\n"
