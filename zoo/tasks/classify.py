"""One label, or any number of them, for a text, a pair of texts or an image."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from zoo.configs.base import HeadConfig
from zoo.data.label_sets import as_set
from zoo.data.labelled import LabelledTexts
from zoo.data.labelled_images import LabelledImages
from zoo.errors import InputError
from zoo.labels import label_indices
from zoo.processors.images import as_images
from zoo.processors.texts import Text, as_texts_or_pairs
from zoo.tasks import metrics, thresholds, zero_shot
from zoo.tasks.engines import Engine, ImageEngine, TextEngine
from zoo.tasks.reports import Mistake, Report, by_class, confusion_of
from zoo.tasks.steps import ImageFile, image_outputs, softmax, text_logits

Labelled = LabelledTexts | LabelledImages


@dataclasses.dataclass(frozen=True)
class Classification:
    """The likeliest `label` with its probability, `score`; `scores` has those of all labels.

    `labels` has that label; or for a multi-label head, all over their thresholds, likeliest first.

    >>> model = zoo.load("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    >>> found = model.classify("Superb.")
    >>> found.label, round(found.scores["NEGATIVE"], 2)
    ('POSITIVE', 0.0)
    """

    label: str
    score: float
    scores: dict[str, float] = dataclasses.field(repr=False)
    labels: list[str] = dataclasses.field(default_factory=list)


class _Options(TypedDict, total=False):
    labels: Iterable[str] | None
    template: str
    multi_label: bool
    batch_size: int


class Classifier(Engine):
    config: Any

    def fit_thresholds(self, data: Any, y: Any = None, *, batch_size: int = 32) -> None:
        """Sets a multi-label head's `config.thresholds`, for the best macro F1 on held-out `data`.

        `fit` does so on its validation data. Report scores on other examples than these.

        Args:
            data, y: Examples with their labels, or the inputs and then the labels.
            batch_size: How many to compute at once.

        >>> model.fit_thresholds(held_out)  # doctest: +SKIP
        """
        if not self.config.multi_label:
            raise InputError("Only a head that was loaded with `multi_label` has thresholds.")
        expected = marks(self.config, classes(self.config, data := self._corpus(data, y)))
        found = probabilities(self.config, self._logits_of(data, batch_size))
        self.config = self.config.replace(thresholds=thresholds.fitted(expected, found))

    def _logits_of(self, data: Any, batch_size: int) -> np.ndarray:
        raise NotImplementedError


class TextClassifier(TextEngine, Classifier):
    @overload
    def classify(self, texts: Text, **options: Unpack[_Options]) -> Classification: ...
    @overload
    def classify(
        self, texts: Iterable[Text], **options: Unpack[_Options]
    ) -> list[Classification]: ...
    def classify(
        self,
        texts: Text | Iterable[Text],
        *,
        labels: Iterable[str] | None = None,
        template: str = zero_shot.TEMPLATE,
        multi_label: bool = False,
        batch_size: int = 32,
    ) -> Classification | list[Classification]:
        """A `Classification` for each text, or for each pair given as a tuple of two.

        Args:
            texts: A list gives a list, and one gives one result.
            labels: Your own labels, for a model of natural language inference (NLI). Each is scored
                by how surely the text entails `template` with that label in place of {}.
            multi_label: Each of these labels has a probability of its own, as a lone one always
                has. Otherwise theirs add up to 1.
            batch_size: How many to compute at once.

        >>> model = zoo.load("facebook/bart-large-mnli")  # doctest: +SKIP
        >>> model.classify("A late goal won it.", labels=["sport", "law"]).label  # doctest: +SKIP
        'sport'
        """
        self._require("classify")
        config, (items, is_one) = self.config, as_texts_or_pairs("texts", texts)
        if labels is not None:
            names = zero_shot.as_labels(labels)
            config = config.replace(labels=names, multi_label=multi_label, thresholds=())
            logits = zero_shot.logits(self, items, config, template, batch_size)
        elif multi_label or template != zero_shot.TEMPLATE:
            raise InputError("`template` and `multi_label` are for your own `labels`. Give those.")
        else:
            logits = text_logits(self, items, batch_size)
        results = [finish(config, row) for row in logits]
        return results[0] if is_one else results

    def _logits_of(self, data: LabelledTexts, batch_size: int) -> np.ndarray:
        return np.array(text_logits(self, [text for text, _ in data], batch_size))


class ImageClassifier(ImageEngine, Classifier):
    @overload
    def classify(self, images: ImageFile, *, batch_size: int = 32) -> Classification: ...
    @overload
    def classify(
        self, images: Iterable[ImageFile | np.ndarray], *, batch_size: int = 32
    ) -> list[Classification]: ...
    def classify(
        self, images: ImageFile | Iterable[ImageFile | np.ndarray], *, batch_size: int = 32
    ) -> Classification | list[Classification]:
        """A `Classification` for each image.

        Args:
            images: Paths, bytes, Pillow images or arrays. One gives one result.
            batch_size: How many to compute at once.

        >>> zoo.load("google/vit-base-patch16-224").classify("dog.jpg").label  # doctest: +SKIP
        """
        self._require("classify")
        items, is_one = as_images("images", images)
        found = image_outputs(self, "logits", items, batch_size)
        results = [finish(self.config, row) for row in found]
        return results[0] if is_one else results

    def score(self, data: Any, y: Any = None, *, batch_size: int = 32) -> Report:
        """Accuracy, macro F1 and Matthews's correlation; or if multi-label, macro and micro F1.

        Args:
            data, y: `LabelledImages`; or the images, and then their labels.
            batch_size: How many to compute at once.

        >>> model.score(zoo.LabelledImages.from_folder("test/"))["accuracy"]  # doctest: +SKIP
        """
        self._require("classify")
        require_images(self.config, data := self._corpus(data, y))
        return score(self, data, batch_size)

    def _logits_of(self, data: LabelledImages, batch_size: int) -> np.ndarray:
        return np.array([*image_outputs(self, "logits", (image for image, _ in data), batch_size)])


def probabilities(config: HeadConfig, logits: np.ndarray) -> np.ndarray:
    if config.multi_label or len(config.labels) == 1:
        return np.asarray(np.exp(-np.logaddexp(0, -logits.astype("float64"))))
    return softmax(logits)


def finish(config: HeadConfig, logits: np.ndarray) -> Classification:
    found, order = probabilities(config, logits), np.argsort(-logits, kind="stable")
    is_over = found > (config.thresholds or 0.5)
    given = order[is_over[order]] if config.multi_label else order[:1]
    scores, best = dict(zip(config.labels, found.tolist(), strict=True)), config.labels[order[0]]
    return Classification(best, scores[best], scores, [config.labels[index] for index in given])


def score(model: Classifier, data: Labelled, batch_size: int) -> Report:
    config, outputs = model.config, classes(model.config, data)
    logits = model._logits_of(data, batch_size)
    expected = [[config.labels[index] for index in some] for some in outputs]
    found = [finish(config, row).labels for row in logits]
    sides = ([(i, x) for i, some in enumerate(side) for x in some] for side in (expected, found))
    each_class = by_class(next(sides), next(sides), config.labels)

    # A mistake is as bad as the model was sure of it.
    misses = np.abs(marks(config, outputs) - probabilities(config, logits)).sum(axis=1)
    mistakes = []
    for index, ((item, _), a, b) in enumerate(zip(data, expected, found, strict=True)):
        if set(a) != set(b):
            right, wrong = (a, b) if config.multi_label else (a[0], b[0])
            mistakes.append(Mistake(index, _shown(item, index), right, wrong, float(misses[index])))
    if config.multi_label:
        return Report(metrics.label_sets(expected, found), mistakes, each_class)
    true, said = [some[0] for some in expected], [some[0] for some in found]
    confusion = confusion_of(true, said, config.labels)
    return Report(metrics.classification(true, said), mistakes, each_class, confusion)


def classes(config: HeadConfig, data: Labelled) -> list[list[int]]:
    """The head's outputs for each example: one, unless the head is multi-label."""
    targets = [as_set(target) for _, target in data]
    if not config.multi_label and any(len(set(target)) != 1 for target in targets):
        raise InputError(
            f"The examples of {data.name} have several labels or none, but this head gives one. "
            "Load the model with `multi_label=True`."
        )
    indices = label_indices(config, data.labels, data.name)
    return [sorted({indices[label] for label in target}) for target in targets]


def marks(config: HeadConfig, outputs: Sequence[Sequence[int]]) -> np.ndarray:
    """(examples, labels), True at each example's outputs."""
    marked = np.zeros((len(outputs), len(config.labels)), bool)
    for row, some in zip(marked, outputs, strict=True):
        row[list(some)] = True
    return marked


def require_images(config: HeadConfig, data: object) -> None:
    if not config.labels:
        raise InputError("This model has no head. For one, give `labels` to `zoo.load`.")
    if not isinstance(data, LabelledImages):
        raise InputError(f"A ViT takes zoo.LabelledImages, not {type(data).__name__}.")


def _shown(item: Any, index: int) -> Any:
    if isinstance(item, os.PathLike):
        return os.fspath(item)
    return item if isinstance(item, str | tuple) else f"image {index + 1}"
