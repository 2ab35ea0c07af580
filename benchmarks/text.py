"""Compares the default model on tables of text with TF-IDF under a tuned linear model.

    python benchmarks/text.py FOLDER [--text-model NAME] [FILE ...]

FOLDER has an index.json that lists each table's file, target and task, with `text: true`. Every
fifth row is a test row. The loss is the log loss or the RMSE, and the time is CPU time.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union

import nnframe as nn


def tfidf(train, target, task):
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, min_df=2),
    )
    if task == "regression":
        search = GridSearchCV(Ridge(), {"alpha": [0.1, 0.3, 1, 3, 10]})
    else:
        grid = {"C": [1, 3, 10, 30, 100]}
        search = GridSearchCV(LogisticRegression(max_iter=1000), grid, scoring="neg_log_loss")
    return make_pipeline(features, search).fit(joined(train, target), train[target])


def joined(table, target):
    return table.drop(columns=target).astype(str).agg(" ".join, axis=1)


def ours(train, target, task, text_model, seed):
    table = nn.Table(train, target, task=task, test_pct=0, text_model=text_model)
    return nn.Train(table, seed=seed).run().predictor


def loss(model, rows, y, task):
    if task == "regression":
        return root_mean_squared_error(y, model.predict(rows))
    labels = np.array(getattr(model, "labels", None) or model.classes_)
    order = labels.argsort()
    return log_loss(y, model.predict_proba(rows)[:, order], labels=labels[order])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--text-model")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")
    ratios = []
    for entry in json.loads((arguments.folder / "index.json").read_text()):
        file, target, task = entry["file"], entry["target"], entry["task"]
        if not entry.get("text") or file not in (arguments.files or [file]):
            continue
        table = pd.read_csv(arguments.folder / file, keep_default_na=False)
        train, test = table[table.index % 5 != 4], table[table.index % 5 == 4]

        start = time.process_time()
        model = ours(train, target, task, arguments.text_model, arguments.seed)
        own = loss(model, test, test[target], task)
        line = f"{file:14} nnframe {own:.4f} in {time.process_time() - start:.1f} s"

        start = time.process_time()
        peer = loss(tfidf(train, target, task), joined(test, target), test[target], task)
        line += f", TF-IDF {peer:.4f} in {time.process_time() - start:.1f} s"
        ratios.append(own / peer)
        print(f"{line}: {ratios[-1]:.3f} times the loss", flush=True)
    print(f"geometric mean: {np.exp(np.log(ratios).mean()):.3f}")


if __name__ == "__main__":
    main()
