"""The default table model beside CatBoost and scikit-learn, all with their default settings.

    python benchmarks/tables.py FOLDER

FOLDER holds the tables and index.json, a list that has for each its name, file, header (true or
false), target, task and drop (a list of columns). Every fifth row is a test row. The error is the
share of wrong labels, or RMSE over the test target's standard deviation. A time covers reading the
two files, training and predicting, and is the least over the seeds.
"""

import argparse
import itertools
import json
import statistics
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import catboost
import numpy as np
import pandas as pd
from harness import print_table
from sklearn import compose, ensemble, impute, metrics, neural_network, pipeline, preprocessing

import nnframe as nn

Entry = dict[str, Any]
Answer = tuple[np.ndarray, list[Any] | None]  # Values, or probabilities and their labels.

MIN_ROWS = 1000  # A smaller table has too few test errors for a ratio of them to mean much.


def split(entry: Entry, source: Path, train: Path, test: Path) -> None:
    """Deals out the file's lines, which stay as they are."""
    lines = [line for line in source.read_bytes().splitlines(keepends=True) if line.strip()]
    header, rows = lines[: entry["header"]], lines[entry["header"] :]
    train.write_bytes(b"".join(header + [row for i, row in enumerate(rows) if i % 5 != 4]))
    test.write_bytes(b"".join(header + rows[4::5]))


def read(entry: Entry, path: Path) -> tuple[pd.DataFrame, pd.Series]:
    separator = max(",;\t", key=path.read_text().partition("\n")[0].count)
    header = 0 if entry["header"] else None
    x = pd.read_csv(path, sep=separator, header=header, skipinitialspace=True)
    y = x.pop(entry["target"])
    x = x.drop(columns=entry["drop"]).rename(columns=str)
    return x.fillna(dict.fromkeys(text_columns(x), "")), y


def text_columns(x: pd.DataFrame) -> list[str]:
    return list(x.select_dtypes(exclude="number"))


def ours(entry: Entry, train: Path, test: Path, seed: int) -> Answer:
    table = nn.Table(train, entry["target"], task=entry["task"], drop=entry["drop"], test_pct=0)
    predictor = nn.Train(table, seed=seed).run().predictor
    predict = predictor.predict_proba if predictor.labels else predictor.predict
    return predict(test), predictor.labels


def peer(name: str, entry: Entry, train: Path, test: Path, seed: int) -> Answer:
    x, y = read(entry, train)
    classes = entry["task"] == "classification"
    model = PEERS[name](text_columns(x), "Classifier" if classes else "Regressor", seed).fit(x, y)
    x, _ = read(entry, test)
    return (model.predict_proba(x), list(model.classes_)) if classes else (model.predict(x), None)


def cat_boost(texts: list[str], kind: str, seed: int) -> Any:
    quiet = {"verbose": False, "allow_writing_files": False}
    return getattr(catboost, f"CatBoost{kind}")(
        cat_features=texts, random_seed=seed, thread_count=nn.CPU().thread_count, **quiet
    )


def hist_boost(texts: list[str], kind: str, seed: int) -> Any:
    make = getattr(ensemble, f"HistGradientBoosting{kind}")
    return make(categorical_features=texts or None, random_state=seed)


def plain_mlp(texts: list[str], kind: str, seed: int) -> Any:
    inputs = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False), texts),
        remainder=pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()),
    )
    model = getattr(neural_network, f"MLP{kind}")(random_state=seed)
    if kind == "Regressor":
        model = compose.TransformedTargetRegressor(
            model, transformer=preprocessing.StandardScaler()
        )
    return pipeline.make_pipeline(inputs, model)


PEERS = {"CatBoost": cat_boost, "HistGradientBoosting": hist_boost, "scikit-learn MLP": plain_mlp}
MODELS = ["nnframe", *PEERS]


def measure(model: str, entry: Entry, folder: Path, seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        train, test = Path(scratch, "train.csv"), Path(scratch, "test.csv")
        split(entry, folder / entry["file"], train, test)
        job, start = (entry, train, test, seed), time.perf_counter()
        answers, labels = peer(model, *job) if model in PEERS else ours(*job)
        figures = {"seconds": time.perf_counter() - start}
        y = read(entry, test)[1].to_numpy()
    if labels is None:
        return figures | {"error": metrics.root_mean_squared_error(y, answers) / y.std()}
    truth = np.array([list(map(str, labels)).index(str(label)) for label in y])
    return figures | {
        "error": float(np.mean(answers.argmax(axis=1) != truth)),
        "log loss": metrics.log_loss(truth, answers, labels=range(len(labels))),
    }


def report(runs: pd.DataFrame, large: list[str]) -> None:
    for figure, over_seeds in ("error", "mean"), ("log loss", "mean"), ("seconds", "min"):
        if figure not in runs:
            continue
        table = runs.pivot_table(figure, "table", "model", over_seeds, sort=False)
        table = table[[model for model in MODELS if model in table]]
        counted = table[table.index.isin(large)]
        if figure == "seconds":
            table.loc["total"] = table.sum(skipna=False)
        elif "CatBoost" in table and len(counted):
            ratios = counted.div(counted["CatBoost"], axis=0)
            table.loc["to CatBoost, geometric mean"] = ratios.apply(statistics.geometric_mean)
            table.loc["to CatBoost, worst"] = ratios.max()
        digits = 1 if figure == "seconds" else 4
        rows = ([name, *(f"{value:.{digits}f}" for value in row)] for name, row in table.iterrows())
        print_table([figure, *table], rows)
        print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", help="by default, all")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--record", type=Path, help="a file of runs so far, which are not repeated")
    options = parser.parse_args()
    index = json.loads((options.folder / "index.json").read_text())
    entries = [entry for entry in index if entry["name"] in (options.tables or [entry["name"]])]
    record, runs = options.record, []
    if record and record.exists():
        runs = json.loads(record.read_text())
    for entry, seed, model in itertools.product(entries, options.seeds, options.models):
        key = {"table": entry["name"], "seed": seed, "model": model}
        if not any(key.items() <= run.items() for run in runs):
            runs.append(key | measure(model, entry, options.folder, seed))
            if record:
                record.write_text(json.dumps(runs, indent=1))
    sizes = {e["name"]: (options.folder / e["file"]).read_bytes().count(b"\n") for e in index}
    report(pd.DataFrame(runs), [name for name, size in sizes.items() if size >= MIN_ROWS])


if __name__ == "__main__":
    main()
