"""A new head starts as a linear model of the frozen backbone's vectors (Kumar et al. 2022).

Training then begins where that baseline ends, and no random head's gradient bends the backbone.
"""

import math
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from zoo.errors import DataWarning
from zoo.processors.grouping import chunks
from zoo.tasks import classify
from zoo.training.weighting import Weights

_MOST_EXAMPLES, _EXAMPLES_FOR_A_STEP, _SHARE_OF_TIME = 10_000, 100, 0.2
_PENALTIES = (1.0, 0.1)  # A weaker one fits as well, but leaves fine-tuning too little to learn.
_FEWEST_TO_CHOOSE = 100
_POOLER_SPREAD = 0.25  # Where tanh is still nearly straight.


class Linear(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray


Solve = Callable[[np.ndarray], Linear]  # From the examples' features to their targets.


class HeadStart(keras.callbacks.Callback):
    """Runs once the budget's clock has started, and not if a resumed run has a trained head."""

    def __init__(
        self, corpus: Any, weights: Weights, steps: int | None, minutes: float | None
    ) -> None:
        super().__init__()
        self._corpus, self._weights = corpus, weights
        self._most = min(_MOST_EXAMPLES, _EXAMPLES_FOR_A_STEP * (steps or _MOST_EXAMPLES))
        self._seconds = 60 * _SHARE_OF_TIME * (minutes or math.inf)

    def on_train_begin(self, logs: Any = None) -> None:
        model, corpus = self.model, self._corpus
        if not model._head_is_untrained:
            return
        config, items, found = model.config, [item for item, _ in corpus], []
        order = np.random.default_rng(0).permutation(len(items))[: self._most]
        deadline, verbose = time.monotonic() + self._seconds, self.params["verbose"]
        if verbose:
            print("Fitting the new head on the frozen backbone.")
        bar = keras.utils.Progbar(
            len(order), verbose=int(verbose in (1, "auto")), unit_name="example"
        )
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # The batches tell.
            for some in chunks(order, 512):
                found.append(model._head_features([items[index] for index in some]))
                bar.add(len(some))
                if model.devices.total(time.monotonic() > deadline):
                    break
        features = [np.concatenate(part) for part in zip(*found, strict=True)]
        seen = order[: len(features[0])]
        if len(seen) < len(order):
            bar.update(len(seen), finalize=True)
        if config.task == "regress":
            kind, targets = "squares", np.array(corpus.scores, "float32")[seen, None]
        else:
            classes = classify.classes(config, corpus)
            targets = classify.marks(config, [classes[index] for index in seen]).astype("float32")
            kind = "sigmoid" if config.multi_label else "softmax"
        weights = self._weights.added(seen, None, targets, always=True)[2]
        started = model._started_head(*features, lambda x: probe(x, targets, weights, kind))
        for layer, linear in started:  # Workers may round differently.
            for variable, value in zip((layer.kernel, layer.bias), linear, strict=True):
                variable.assign(model.devices.total(value * model.devices.is_chief))
        model._gather()


def probe(features: np.ndarray, targets: np.ndarray, weights: np.ndarray, kind: str) -> Linear:
    """Logistic or ridge regression, with the penalty that does best on a fifth of the examples."""
    mean = features.mean(axis=0)
    spread = np.sqrt(np.square(features - mean).sum(axis=1).mean()) or 1.0
    x, weights = (features - mean) / spread, weights / (weights.mean() or 1.0)
    centre, size = (targets.mean(), targets.std() or 1.0) if kind == "squares" else (0.0, 1.0)
    y, held = (targets - centre) / size, len(x) // 5
    values = np.zeros((x.shape[1] + 1, y.shape[1]), "float32")
    best = math.inf, _PENALTIES[1], values
    for penalty in _PENALTIES if len(x) >= _FEWEST_TO_CHOOSE else ():
        values = _minimised(values, x[held:], y[held:], weights[held:], kind, penalty)
        loss = _loss(values, x[:held], y[:held], weights[:held], kind)[0]
        if loss > best[0]:
            break
        best = loss, penalty, values
    values = _minimised(best[2], x, y, weights, kind, best[1])
    kernel = values[:-1] * size / spread
    return Linear(kernel, values[-1] * size + centre - mean @ kernel)


def through_pooler(
    first: np.ndarray, pooled: np.ndarray, head: Linear, activation: Callable[[Any], Any]
) -> tuple[Linear, Linear]:
    """A pooler and an output layer that give, from the first token, about what `head` gives.

    A checkpoint format has no head on the mean over tokens, though the mean is the better vector.
    So the pooler estimates it, by ridge regression. Half of its units are the negatives of the
    others, as the difference of two such is a straight line under ReLU too.
    """
    (dim, half), rng = (first.shape[1], first.shape[1] // 2), np.random.default_rng(0)
    x, y = (each.astype("float64") - each.mean(axis=0) for each in (first, pooled))
    gram = x.T @ x
    estimate = np.linalg.solve(gram + (0.01 * np.trace(gram) / dim or 1.0) * np.eye(dim), x.T @ y)
    # The directions that the head reads most, mixed so that dropping one unit costs little.
    basis = np.linalg.svd(head.kernel)[0][:, :half] @ np.linalg.qr(rng.normal(size=(half, half)))[0]
    gain = _POOLER_SPREAD / ((x @ estimate @ basis).std() or 1.0)
    into = np.zeros((dim, dim))
    into[:, : 2 * half] = np.tile(estimate @ basis * gain, 2) * np.repeat([1, -1], half)
    ends = keras.ops.convert_to_numpy(activation(np.array([1, -1], "float32") * _POOLER_SPREAD))
    out = np.zeros((dim, head.kernel.shape[1]))
    out[:half] = basis.T @ head.kernel * _POOLER_SPREAD / (gain * (ends[0] - ends[1]))
    out[half : 2 * half] = -out[:half]
    bias = head.bias + pooled.mean(axis=0) @ head.kernel
    return Linear(into, -first.mean(axis=0) @ into), Linear(out, bias)


def _minimised(
    start: np.ndarray, x: np.ndarray, y: np.ndarray, weights: np.ndarray, kind: str, penalty: float
) -> np.ndarray:
    from scipy.optimize import minimize

    # The bias has a slight one, or that of a label without examples would fall without end.
    penalties = np.append(np.full(x.shape[1], penalty), 0.01)[:, None]

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        values = flat.reshape(start.shape).astype("float32")
        loss, slopes = _loss(values, x, y, weights, kind)
        gradient = np.vstack([x.T @ slopes, slopes.sum(axis=0)]) + penalties * values
        return loss + (penalties * values**2).sum() / 2, gradient.ravel()

    options = {"maxiter": 100, "ftol": 1e-5}
    found = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(found.x.reshape(start.shape), "float32")


def _loss(
    values: np.ndarray, x: np.ndarray, y: np.ndarray, weights: np.ndarray, kind: str
) -> tuple[float, np.ndarray]:
    """The weighted sum, and its gradient by the logits."""
    logits = x @ values[:-1] + values[-1]
    if kind == "squares":
        found, losses = logits, np.square(logits - y) / 2
    elif kind == "sigmoid":
        found = np.exp(-(surprise := np.logaddexp(0, -logits)))
        losses = surprise + (1 - y) * logits
    else:
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        found, losses = np.exp(logits), -y * logits
    return float(weights @ losses.sum(axis=1, dtype="float64")), (found - y) * weights[:, None]
