import numpy as np
import pytest

import nnframe as nn
from nnframe.datasets.table import ngrams
from tests.pretrained.checkpoints import write_bert

pytestmark = pytest.mark.filterwarnings("ignore:The table", "ignore:.*repeat a training row")

RNG = np.random.default_rng(0)
WORDS = "the Film was GOOD, très bien! 很好看 ＡＢＣ 한국어 हिन्दी 0800 ﬁne 🙂 Straße".split()  # noqa: SIM905
TEXTS = [" ".join(RNG.choice(WORDS, 6)) for _ in range(60)]
COLUMNS = {"note": TEXTS, "n": RNG.normal(size=60), "y": RNG.choice(["a", "b"], 60)}
ODD = [
    *TEXTS[:3],
    "",
    "NA",
    "a",
    "Этот фильм очень хорош, 0",
    "\x01",
    "unseen\tж\n\n the  \u0378\ue000",
    " ".join(TEXTS),
    "good " * 5000,
]


@pytest.mark.parametrize(("embed", "first"), [(False, ""), (True, TEXTS[0])], ids=["dense", "bags"])
def test_any_text_gives_the_same_inputs(embed, first, exported):
    model = nn.MLP([nn.Dense(initializer=nn.Normal(0, 1e-5 if embed else 0.1))])
    columns = {"note": [first, *TEXTS[1:]], "y": COLUMNS["n"]}
    table = nn.Table(columns, "y", infer_text=True, embed=embed)
    model.learning_rule = nn.SGD(0.0)
    predictor = nn.Train(table, model, 1, gradient_check=False).run().predictor
    file, (feature,) = exported(predictor), predictor.encoder.features
    assert file.types == {"note": "tensor(string)"}
    assert len(ODD[-1]) > ngrams.MAX_CHARACTERS and len(feature.hashes) > feature.entries / 2
    for texts in ODD, [""]:
        file.assert_matches(predictor, {"note": texts}, {"note": texts})
    assert file.run({"note": np.array([], object)})["values"].shape == (0,)


def test_a_feed_may_leave_a_text_out(exported):
    train = nn.Train(nn.Table(COLUMNS, "y"), epochs=2, ensemble=2, gradient_check=False)
    file, numbers = exported(predictor := train.run().predictor), {"n": COLUMNS["n"]}
    for texts in TEXTS, np.array(TEXTS), np.array(TEXTS, object):
        file.assert_matches(predictor, COLUMNS, numbers | {"note": texts})
    file.assert_matches(predictor, numbers | {"note": [""] * 60}, numbers)


def test_a_text_model_is_refused_with_the_remedy(exported, tmp_path):
    table = nn.Table(COLUMNS, "y", text_model=str(write_bert(tmp_path / "bert")))
    train = nn.Train(table, nn.MLP([nn.Dense()]), 1, gradient_check=False)
    with pytest.raises(nn.NNFrameError, match=r"Train without dataset\.text_model"):
        exported(train.run().predictor)
