"""The default table model beside CatBoost, LightGBM, RealMLP and others, all with their defaults.

    python benchmarks/tables.py FOLDER

FOLDER holds the tables and index.json, a list that has for each its file, target and task, and may
have header (true or false) and drop (a list of columns). Entries with text: true are left out.
Every fifth row is a test row. The loss is log loss or RMSE, and the error is the share of wrong
labels, or RMSE over the test target's standard deviation. Every model gets one thread. A time is
CPU time, covers reading the two files, training and predicting, and is the least over the seeds.
"""

import argparse
import functools
import itertools
import json
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import print_table
from sklearn import (
    compose,
    ensemble,
    impute,
    linear_model,
    metrics,
    neural_network,
    pipeline,
    preprocessing,
)
from threadpoolctl import threadpool_limits

import nnframe as nn

Entry = dict[str, Any]
Answer = tuple[np.ndarray, list[Any] | None]  # Values, or probabilities and their labels.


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
    texts = text_columns(x)
    return x.fillna(dict.fromkeys(texts, "")).astype(dict.fromkeys(texts, str)), y


def text_columns(x: pd.DataFrame) -> list[str]:
    return list(x.select_dtypes(exclude="number"))


def ours(name: str, entry: Entry, train: Path, test: Path, seed: int) -> Answer:
    table = nn.Table(train, entry["target"], task=entry["task"], drop=entry["drop"], test_pct=0)
    predictor = (
        nn.Train(table, seed=seed, backend=nn.CPU(threads=1), preset=OURS[name]).run().predictor
    )
    predict = predictor.predict_proba if predictor.labels else predictor.predict
    return predict(test), predictor.labels


def peer(name: str, entry: Entry, train: Path, test: Path, seed: int) -> Answer:
    x, y = read(entry, train)
    classes = entry["task"] == "classification"
    model = PEERS[name](text_columns(x), "Classifier" if classes else "Regressor", seed).fit(x, y)
    x, _ = read(entry, test)
    return (model.predict_proba(x), list(model.classes_)) if classes else (model.predict(x), None)


def cat_boost(texts: list[str], kind: str, seed: int) -> Any:
    import catboost

    quiet = {"verbose": False, "allow_writing_files": False}
    return getattr(catboost, f"CatBoost{kind}")(
        cat_features=texts, random_seed=seed, thread_count=1, **quiet
    )


def light_gbm(texts: list[str], kind: str, seed: int) -> Any:
    import lightgbm

    model = getattr(lightgbm, f"LGBM{kind}")(random_state=seed, n_jobs=1, verbose=-1)
    codes = preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    inputs = compose.make_column_transformer((codes, texts), remainder="passthrough")
    model.fit = functools.partial(model.fit, categorical_feature=list(range(len(texts))))
    return pipeline.make_pipeline(inputs, model)


def real_mlp(texts: list[str], kind: str, seed: int) -> Any:
    import pytabkit

    model = getattr(pytabkit, f"RealMLP_TD_{kind}")(device="cpu", random_state=seed, n_threads=1)
    fill = impute.SimpleImputer(strategy="median", add_indicator=True)  # It refuses NaN.
    inputs = compose.make_column_transformer(("passthrough", texts), remainder=fill)
    return pipeline.make_pipeline(inputs.set_output(transform="pandas"), model)


def hist_boost(texts: list[str], kind: str, seed: int) -> Any:
    make = getattr(ensemble, f"HistGradientBoosting{kind}")
    return make(categorical_features=texts or None, random_state=seed)


def plain_mlp(texts: list[str], kind: str, seed: int) -> Any:
    model = getattr(neural_network, f"MLP{kind}")(random_state=seed)
    if kind == "Regressor":
        model = compose.TransformedTargetRegressor(
            model, transformer=preprocessing.StandardScaler()
        )
    return pipeline.make_pipeline(standardised(texts), model)


def linear(texts: list[str], kind: str, seed: int) -> Any:
    model = linear_model.RidgeCV(np.logspace(-3, 3, 13))
    if kind == "Classifier":
        model = linear_model.LogisticRegressionCV(scoring="neg_log_loss")
    return pipeline.make_pipeline(standardised(texts), model)


def standardised(texts: list[str]) -> Any:
    return compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False), texts),
        remainder=pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()),
    )


OURS = {"nnframe": None, "best": "best"}
PEERS = {
    "CatBoost": cat_boost,
    "LightGBM": light_gbm,
    "RealMLP": real_mlp,
    "linear": linear,
    "HistGradientBoosting": hist_boost,
    "scikit-learn MLP": plain_mlp,
}
MODELS = [*OURS, *PEERS]


def measure(model: str, entry: Entry, folder: Path, seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        train, test = Path(scratch, "train.csv"), Path(scratch, "test.csv")
        split(entry, folder / entry["file"], train, test)
        with threadpool_limits(1):
            start = time.process_time()
            answers, labels = (peer if model in PEERS else ours)(model, entry, train, test, seed)
            figures = {"seconds": time.process_time() - start}
        y = read(entry, test)[1].to_numpy()
    if labels is None:
        rmse = metrics.root_mean_squared_error(y, answers)
        return figures | {"error": rmse / y.std(), "loss": rmse}
    truth = np.array([list(map(str, labels)).index(str(label)) for label in y])
    return figures | {
        "error": float(np.mean(answers.argmax(axis=1) != truth)),
        "loss": metrics.log_loss(truth, answers, labels=range(len(labels))),
    }


def report(runs: pd.DataFrame) -> None:
    """A model that was not run on every table has no summary."""
    for figure, over_seeds in ("loss", "mean"), ("error", "mean"), ("seconds", "min"):
        table = runs.pivot_table(figure, "table", "model", over_seeds, sort=False)
        table = table[[model for model in MODELS if model in table]]
        if figure == "seconds":
            table.loc["total"] = table.sum(skipna=False)
        elif figure == "loss" and "CatBoost" in table:
            ratios = table.div(table["CatBoost"], axis=0)
            worst = table.div(table.filter(["CatBoost", "linear"]).min(axis=1), axis=0)
            worst = worst.max(skipna=False)
            table.loc["to CatBoost, geometric mean"] = np.exp(np.log(ratios).mean(skipna=False))
            table.loc["to the better of CatBoost and linear, worst"] = worst
        form = ".1f" if figure == "seconds" else ".5g"
        rows = ([name, *(f"{value:{form}}" for value in row)] for name, row in table.iterrows())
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
    index = [
        {"name": Path(entry["file"]).stem, "header": True, "drop": []} | entry
        for entry in json.loads((options.folder / "index.json").read_text())
        if not entry.get("text")
    ]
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
    report(pd.DataFrame(runs))


if __name__ == "__main__":
    main()
