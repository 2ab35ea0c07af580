"""Fine-tunes a pretrained encoder to predict a column of a CSV file from a column of text."""

import argparse
import csv
import logging
from contextlib import suppress

import numpy as np

import nnframe as nn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--text", required=True, metavar="COLUMN")
    parser.add_argument("--target", required=True, metavar="COLUMN", help="labels, or numbers")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--steps", type=int, default=64, help="cut texts to this many tokens (64)")
    parser.add_argument("--out", metavar="DIR", help="the run directory")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("nnframe").setLevel(logging.INFO)

    with open(args.file, encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    y = np.array([row[args.target] for row in rows])
    with suppress(ValueError):
        y = y.astype(float)

    # The encoder takes small steps, so that it keeps what it knows. The new layer takes large ones.
    small_steps = nn.AdamW(nn.CosineDecay(1e-4, warmup=0.1))
    encoder = nn.Pretrained(args.model, learning_rule=small_steps)
    model = nn.MLP(
        [encoder, nn.GlobalAveragePool(masked=True), nn.Dense()],
        learning_rule=nn.AdamW(nn.CosineDecay(3e-3)),
    )
    x = encoder.tokenize([row[args.text] for row in rows], args.steps)
    data = nn.Arrays(x, y, validation_pct=10, test_pct=20)
    result = nn.Train(data, model, epochs=2, batch_size=32).run(args.out)
    for name, score in result.metrics["test"].items():
        print(f"test {name}: {score:.4f}")


if __name__ == "__main__":
    main()
