"""scikit-learn estimators, which hand their rows to `Train` as a `Table`."""

import copy
import dataclasses
import numbers
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nnframe.backends import CPU
from nnframe.backends.memory import check_fits
from nnframe.component import field_types
from nnframe.component.convert import Reader, components, to_config
from nnframe.config.document import assign
from nnframe.costs import Cost
from nnframe.datasets import Table
from nnframe.datasets.encoders import is_missing
from nnframe.datasets.table.cells.words import has_id_name
from nnframe.datasets.table.files.frames import columns_of, is_coded_category
from nnframe.datasets.targets import Classes, RawOutputs
from nnframe.errors import NNFrameError, SettingError, require, suggest
from nnframe.experiments import Train
from nnframe.experiments.defaults import Preset
from nnframe.experiments.ranks import alone
from nnframe.experiments.training.callbacks import Callback
from nnframe.experiments.training.run import Run
from nnframe.layers import Layer
from nnframe.layers.base import copy_of
from nnframe.model import MLP, Graph
from nnframe.rules import LearningRule

require("sklearn", "scikit-learn", "nnframe.sklearn")

from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

__all__ = ["NNClassifier", "NNRegressor"]


@dataclasses.dataclass(eq=False, repr=False)
class _Estimator(BaseEstimator):
    """What the classifier and the regressor share.

    Attributes:
        layers: Layers of your own, first to last. By default, the default model for tables.
        cost: By default, the one that suits the targets.
        learning_rule: By default, the default model's, or Adam for `layers`.
        epochs: As for Train.
        batch_size: As for Train.
        patience: As for Train.
        ensemble: As for Train.
        preset: As for Train.
        gradient_check: As for Train.
        backend: As for Train.
        validation_pct: The share of the rows that chooses a single model's best epoch. There is
            no test split.
        columns: The kind of some columns, as for Table: by name or by position.
        random_state: The seed. A `RandomState`, or None for NumPy's global one, draws it.
    """

    layers: list[Layer] | None = None
    _: dataclasses.KW_ONLY
    cost: Cost | str | None = None
    learning_rule: LearningRule | str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    patience: int | None = None
    ensemble: int | None = None
    gradient_check: bool = True
    backend: CPU | None = None
    validation_pct: float = 20
    columns: dict[str | int, Any] | None = None
    random_state: int | np.random.RandomState | None = 0
    preset: Preset | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def set_params(self, **params: Any) -> Self:
        """Also sets a field within a setting, such as `learning_rule__learning_rate`."""
        nested = {key: params.pop(key) for key in list(params) if "__" in key}
        super().set_params(**params)
        for key, value in nested.items():
            name, kinds = key.partition("__")[0], field_types(MLP) | {"backend": CPU}
            if name not in kinds:
                raise SettingError(f"has no fields to set. {suggest(name, kinds)}", (name,))
            current = getattr(self, name)
            if name != "backend" and not self._has_layers() and isinstance(current, dict | None):
                changes = {name: copy.deepcopy(current)}  # They change the default model.
                assign({"model": changes}, f"model.{key.replace('__', '.')}", value)
                setattr(self, name, changes[name])
                continue
            current = current or {"learning_rule": "Adam", "backend": "CPU"}.get(name)
            config = to_config({name: current}, lambda value, key: value)
            assign({"model": config}, f"model.{key.replace('__', '.')}", value)
            reader = Reader(map(type, components(current)))
            setattr(self, name, reader.convert(config[name], kinds[name], (name,)))
        return self

    def explain(self, X: Any) -> tuple[Any, dict[str, Any]]:
        """`(baseline, effects)`, as from a `Predictor`. Columns without names are numbered."""
        return self._ask("explain", X)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    def _table(self, X: Any, reset: bool) -> dict[Any, Any]:
        """The columns of X, by name or by number."""
        if issparse(X):
            check_fits(8 * X.shape[0] * X.shape[-1], "X, once dense,", "Use fewer columns.")
            X = X.toarray()
        if not hasattr(X, "columns"):
            mixed = object if isinstance(X, list | tuple) else None  # It keeps numbers numeric.
            X = check_array(X, dtype=mixed, ensure_all_finite=False, estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        return dict(zip(names, columns_of(X)[1], strict=True))

    def _train(
        self,
        X: Any,
        y: np.ndarray,
        sample_weight: ArrayLike | None,
        *callbacks: Callback,
        **settings: Any,
    ) -> None:
        """`y` has a column for each target, and `settings` are the Table's."""
        table = self._table(X, reset=True)
        check_consistent_length(X, y)
        kinds = self._kinds(table)
        targets = [_add(table, f"y{i}", column) for i, column in enumerate(y.T)]
        if sample_weight is not None:
            settings["weight"] = _add(table, "sample_weight", _weights(sample_weight, len(y)))
        settings |= {"validation_pct": self.validation_pct, "test_pct": 0}
        train = Train(
            Table(table, targets, columns=kinds, **settings),
            self._model(),
            self.epochs,
            seed=self._seed(),
            batch_size=self.batch_size,
            patience=self.patience,
            ensemble=self.ensemble,
            preset=self.preset,
            gradient_check=self.gradient_check,
            backend=self.backend,
            threshold=getattr(self, "threshold", None),
            callbacks=[_RequirePredictions(), *callbacks],
        )
        with _silence(), alone():  # Under mpiexec, each process may fit other rows.
            result = train.run()
        self.predictor_, self.history_ = result.predictor, result.history

    def _kinds(self, table: dict[Any, Any]) -> dict[Any, Any]:
        """Numbers in X are there to be used, even if they count the rows as an id would."""
        kinds = {
            name: "number"
            for name, column in table.items()
            if np.asarray(column).dtype.kind in "iuf" and not has_id_name(str(name))
            if not is_coded_category(column)
        }
        at = dict(enumerate([*table, *table], -len(table)))
        given: dict[Any, Any] = self.columns or {}
        return kinds | {at.get(name, name): kind for name, kind in given.items()}

    def _has_layers(self) -> bool:
        return not isinstance(self.layers, dict | None)

    def _model(self) -> Any:
        given = {name: getattr(self, name) for name in field_types(MLP)}
        given = {name: value for name, value in given.items() if value is not None}
        if isinstance(self.layers, Graph):
            problem = (
                "takes a list of layers, and no Graph: an estimator has one input and one output. "
                "Use Parallel and Shared in the list, or give the Graph to Train with a Table."
            )
            raise SettingError(problem, ("layers",))
        return copy_of(MLP(**given)) if self._has_layers() else given or None

    def _seed(self) -> int:
        if isinstance(self.random_state, numbers.Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _ask(self, method: str, X: Any, *more: Any) -> Any:
        check_is_fitted(self)
        table = self._table(X, reset=False)
        with _silence():
            return getattr(self.predictor_, method)(table, *more)


@dataclasses.dataclass(eq=False, repr=False)
class NNClassifier(ClassifierMixin, _Estimator):
    """A scikit-learn classifier for arrays and data frames, with text, dates and missing values.

    Once fitted it has `classes_`, `history_`, and `predictor_`, a `Predictor` that can be saved.

    Attributes:
        class_weight: `balanced`, which makes every class count alike, or a weight by label.
        positive: The class that `threshold` and `explain` speak of. Of two, by default the second.
        threshold: As for Train. `predictor_.threshold` is the one that was fitted.
    """

    _: dataclasses.KW_ONLY
    class_weight: str | dict[Any, float] | None = None
    positive: Any = None
    threshold: str | float | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Trains from scratch. A 2-D `y` has a column for each target, and NaN where unknown."""
        y = _targets(y, None)
        several = y.ndim == 2 and y.shape[1] > 1
        y = y if several else column_or_1d(y, warn=True)
        classes, indices = _classes_of(y.reshape(len(y), 1) if y.ndim == 1 else y)
        labels = [own.tolist() for own in classes]
        labels = [[x.item() if isinstance(x, np.generic) else x for x in own] for own in labels]
        for own in (own for own in labels if len(own) == 1):
            what = "A column of y" if several else "y"
            raise NNFrameError(
                f"{what} has only one class, {own[0]!r}, so there is nothing to learn."
            )
        if self.class_weight is not None:
            if indices.dtype.kind == "f":
                raise SettingError("needs every target in each row of y.", ("class_weight",))
            by_row = _weights(1 if sample_weight is None else sample_weight, len(indices))
            sample_weight = by_row * compute_sample_weight(self.class_weight, y)
        # It gets indices, since a Table takes "Yes" and "yes" for one class, and "NA" for none.
        settings = {"task": "classification", "positive": self._positive_index(labels)}
        self._train(X, indices, sample_weight, _NameClasses(labels), **settings)
        for part, own in zip(self._parts().values(), labels, strict=True):
            part.labels = own
        self.classes_ = classes if several else classes[0]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row and target, unless there is a `threshold`."""
        outputs = self._ask("all_outputs", X)
        pieces = self.predictor_.target.split(outputs)
        indices = [part.indices(pieces[name]) for name, part in self._parts().items()]
        if not isinstance(self.classes_, list):
            return self.classes_[indices[0]]
        return np.stack([own[i] for own, i in zip(self.classes_, indices, strict=True)], axis=1)

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class, in the order of `classes_`.

        Several targets give a list of those or, if each has two classes, a column for each.
        """
        answer = self._ask("predict_proba", X)
        return list(answer.values()) if isinstance(answer, dict) else answer

    def _parts(self) -> dict[str, Any]:
        return self.predictor_.target.named_parts()

    def _positive_index(self, labels: list[list[Any]]) -> int | None:
        if self.positive is None:
            return None
        for own in labels:
            if self.positive not in own:
                hint = suggest(self.positive, own)
                raise SettingError(f"there is no class {self.positive!r}. {hint}", ("positive",))
            if own != labels[0]:
                raise SettingError("needs targets that all have the same classes.", ("positive",))
        return labels[0].index(self.positive)


@dataclasses.dataclass(eq=False, repr=False)
class NNRegressor(RegressorMixin, _Estimator):
    """A scikit-learn regressor, of one target or several, for the same inputs as NNClassifier.

    Once fitted it has `history_`, and `predictor_`, a `Predictor` that can be saved.

    Attributes:
        target_transform: As for Table.
    """

    _: dataclasses.KW_ONLY
    target_transform: str | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Trains from scratch."""
        y = _targets(y, float)
        settings = {"task": "regression", "target_transform": self.target_transform}
        self._train(X, y[:, None] if y.ndim == 1 else y, sample_weight, **settings)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The values, in the units of y."""
        return self._ask("predict", X)

    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """Bounds of shape (rows, 2) that hold the true value for this share of the rows."""
        return self._ask("predict_interval", X, level)


class _RequirePredictions(Callback, abstract=True):
    self_contained = True

    def on_start(self, run: Run) -> None:
        if isinstance(run.data.target, RawOutputs):
            problem = (
                "does not take the outputs for predictions of y, which an estimator must give. If "
                "they are logits or values, set the cost's task. Otherwise use Train."
            )
            raise SettingError(problem, ("cost",))


class _NameClasses(Callback, abstract=True):
    """Puts the labels in place of their indices, so that the run's advice names them."""

    self_contained = True

    def __init__(self, labels: list[list[Any]]) -> None:
        self.labels = [[x if isinstance(x, int | float) else str(x) for x in own] for own in labels]

    def on_start(self, run: Run) -> None:
        for part, own in zip(run.data.target.named_parts().values(), self.labels, strict=True):
            assert isinstance(part, Classes)
            part.labels = own


def _targets(y: Any, dtype: type | None) -> np.ndarray:
    if y is None:
        raise NNFrameError("fit requires y to be passed, but the target y is None.")
    options = {"dtype": dtype, "ensure_2d": False, "ensure_min_samples": 0, "input_name": "y"}
    y = check_array(y.toarray() if issparse(y) else y, ensure_all_finite=False, **options)
    several = y.ndim == 2 and y.shape[1] > 1  # Only then may a row lack a target.
    return check_array(y, ensure_all_finite="allow-nan" if several else True, **options)


def _classes_of(y: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Each column's classes, and each cell's index among them, which is NaN if it is missing."""
    known = np.ones(y.shape, bool)
    if y.dtype.kind in "fO":
        known = ~np.frompyfunc(is_missing, 1, 1)(y).astype(bool)
    flags = y.shape[1] > 1 and y.dtype.kind in "biuf" and np.isin(y[known], (0, 1)).all()
    classes, indices = [], np.zeros(y.shape, int) if known.all() else np.full(y.shape, np.nan)
    for i, column in enumerate(y.T):
        own = column[known[:, i]]
        check_classification_targets(np.array(own.tolist()) if y.shape[1] > 1 else own)
        classes.append(np.array([0, 1], y.dtype) if flags else np.unique(own))
        indices[known[:, i], i] = np.searchsorted(classes[-1], own)
    return classes, indices


def _weights(sample_weight: ArrayLike, rows: int) -> np.ndarray:
    weights = np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(weights, dtype=float, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (rows,) or weights.min() < 0 or not weights.any():
        raise NNFrameError(
            "sample_weight must hold one weight for each row, none negative and not all zero."
        )
    return weights


def _add(table: dict[Any, Any], name: str, column: np.ndarray) -> str | int:
    """Adds a column under a label that is free, and returns that."""
    label: str | int = len(table) if 0 in table else name
    while label in table:
        label = f"{label}'"
    table[label] = column
    return label


@contextmanager
def _silence() -> Iterator[None]:
    """A search would repeat a Table's advice for every fold of every candidate."""
    with warnings.catch_warnings():
        advisers = r"nnframe\.(datasets|predictor)"
        warnings.filterwarnings("ignore", category=UserWarning, module=advisers)
        yield
