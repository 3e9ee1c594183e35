"""Tasks with one result for a whole text or pair: classify, regress, choose and embed."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo import metrics
from zoo.bert import rows
from zoo.bert.results import Choice
from zoo.data.batching import EMPTY
from zoo.data.labelled import LabelledTexts, MultipleChoice, Text
from zoo.errors import InputError
from zoo.labels import Classification, classification, label_indices, softmax

if TYPE_CHECKING:
    from zoo.bert.model import Bert


def logits(model: "Bert", texts: Sequence[Text], batch_size: int) -> list[np.ndarray]:
    return rows.run(model, model._predict, rows.cut_to_fit(model, texts), batch_size)


def classify(model: "Bert", texts: Sequence[Text], batch_size: int) -> list[Classification]:
    config, found = model.config, logits(model, texts, batch_size)
    return [classification(row, config.labels, config.multi_label) for row in found]


def choose(
    model: "Bert", contexts: Sequence[str], choices: Sequence[Sequence[str]], batch_size: int
) -> list[Choice]:
    pairs = [
        (text, choice) for text, some in zip(contexts, choices, strict=True) for choice in some
    ]
    found, results = iter(logits(model, pairs, batch_size)), []
    for some in choices:
        chances = softmax(np.array([next(found)[0] for _ in some])).tolist()
        best = int(np.argmax(chances))
        results.append(Choice(best, some[best], chances[best], chances))
    return results


def embed(model: "Bert", texts: Sequence[str], batch_size: int) -> np.ndarray:
    texts = [text.strip() if model.config.strip else text for text in texts]
    texts = [text.lower() if model.config.lowercase else text for text in texts]
    vectors = rows.run(model, model._embed, rows.cut_to_fit(model, texts), batch_size)
    return np.array(vectors, "float32").reshape(len(texts), model.config.dim)


def score_texts(model: "Bert", data: LabelledTexts, batch_size: int) -> metrics.Scores:
    texts, config = [text for text, _ in data], model.config
    if config.task == "embed":
        if any(isinstance(text, str) for text in texts):
            raise InputError("A model without a head is scored on pairs, by their cosine.")
        first, second = (embed(model, side, batch_size) for side in zip(*texts, strict=True))
        lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
        return metrics.correlation(data.scores, ((first * second).sum(1) / lengths).tolist())
    if "regress" in model.tasks:
        return metrics.correlation(
            data.scores, [row[0] for row in logits(model, texts, batch_size)]
        )
    expected, found = _classes(model, data), logits(model, texts, batch_size)
    return metrics.classification(expected, [int(row.argmax()) for row in found])


def score_choices(model: "Bert", data: MultipleChoice, batch_size: int) -> metrics.Scores:
    contexts, choices, expected = zip(*data, strict=True)
    found = [choice.index for choice in choose(model, contexts, choices, batch_size)]
    return {"accuracy": metrics.classification(expected, found)["accuracy"]}


def text_batches(model: "Bert", data: LabelledTexts, layout: dict[str, Any]) -> Any:
    is_regression = "regress" in model.tasks
    targets = np.array(data.scores, "float32") if is_regression else np.array(_classes(model, data))
    framed = rows.cut_to_fit(model, [text for text, _ in data])

    def assemble(_: Any, index: np.ndarray, segments: np.ndarray, ids: np.ndarray) -> Any:
        x, real, y = rows.inputs(model, ids, segments), index[:, 0] != EMPTY, targets[index[:, 0]]
        if is_regression:
            return x, y[:, None], real.astype("float32")
        return x, np.where(real, y, EMPTY).astype("int32")

    examples = (([index], row.segments, row.ids) for index, row in enumerate(framed))
    return rows.training_batches(model, examples, 3, assemble, layout)


def choice_batches(model: "Bert", data: MultipleChoice, layout: dict[str, Any]) -> Any:
    counts = sorted({len(choices) for _, choices, _ in data})
    if len(counts) > 1:
        raise InputError(f"Training needs one number of choices, but {data.name} has {counts}.")
    pairs = [(context, choice) for context, choices, _ in data for choice in choices]
    framed = iter(rows.cut_to_fit(model, pairs))

    def assemble(_: Any, labels: np.ndarray, *fields: np.ndarray) -> Any:
        width = max(field.shape[1] for field in fields)
        padded = [
            np.pad(x, ((0, 0), (0, width - x.shape[1])), constant_values=EMPTY) for x in fields
        ]
        ids, segments = np.stack(padded[0::2], axis=1), np.stack(padded[1::2], axis=1)
        return rows.inputs(model, ids, segments), labels[:, 0]

    examples = (
        [[label], *(field for _ in choices for field in next(framed)[:2])]
        for _, choices, label in data
    )
    return rows.training_batches(model, examples, 1 + 2 * counts[0], assemble, layout, counts[0])


def _classes(model: "Bert", data: LabelledTexts) -> list[int]:
    indices = label_indices(model.config, data.labels, data.name)
    return [indices[label] for _, label in data]
