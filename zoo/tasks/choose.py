"""Multiple choice: each choice is scored as a pair with its context."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import overload

import numpy as np

from zoo.data.labelled import MultipleChoice
from zoo.errors import InputError
from zoo.processors.texts import as_lists, as_texts
from zoo.tasks.engines import TextEngine
from zoo.tasks.reports import Mistake, Report
from zoo.tasks.steps import softmax, text_logits


@dataclasses.dataclass(frozen=True)
class Choice:
    """The likeliest choice: its `index`, `text` and probability, `score`. `scores` has all.

    >>> model.choose("It rains, so she takes", ["an umbrella.", "a nap."]).index  # doctest: +SKIP
    """

    index: int
    text: str
    score: float
    scores: list[float]


class Chooser(TextEngine):
    @overload
    def choose(self, contexts: str, choices: Iterable[str], *, batch_size: int = 32) -> Choice: ...
    @overload
    def choose(
        self, contexts: Iterable[str], choices: Iterable[Iterable[str]], *, batch_size: int = 32
    ) -> list[Choice]: ...
    def choose(
        self, contexts: Iterable[str], choices: Iterable[Iterable[str]], *, batch_size: int = 32
    ) -> Choice | list[Choice]:
        """A `Choice` for each context, from its own list of choices.

        Args:
            contexts: A list gives a list, and one gives one result.
            choices: The texts to choose among, for each context.
            batch_size: How many to compute at once.

        >>> model.choose("It rains, so she takes", ["an umbrella.", "a nap."])  # doctest: +SKIP
        """
        self._require("choose")
        texts, is_one = as_texts("contexts", contexts), isinstance(contexts, str)
        lists = as_lists("choices", [choices] if is_one else choices)
        if len(lists) != len(texts) or not all(lists):
            raise InputError(f"`choices` must hold a list for each of the {len(texts)} contexts.")
        pairs = [(text, choice) for text, some in zip(texts, lists, strict=True) for choice in some]
        found = iter(text_logits(self, pairs, batch_size))
        results = [finish(some, [next(found)[0] for _ in some]) for some in lists]
        return results[0] if is_one else results


def finish(choices: Sequence[str], logits: Sequence[float]) -> Choice:
    probabilities = softmax(np.array(logits)).tolist()
    best = int(np.argmax(probabilities))
    return Choice(best, choices[best], probabilities[best], probabilities)


def score(model: Chooser, data: MultipleChoice, batch_size: int) -> Report:
    contexts, choices, _ = zip(*data, strict=True)
    found = model.choose(contexts, choices, batch_size=batch_size)
    mistakes = [
        Mistake(index, context, some[right], one.text, one.score - one.scores[right])
        for index, ((context, some, right), one) in enumerate(zip(data, found, strict=True))
        if one.index != right
    ]
    return Report({"accuracy": 100 * (1 - len(mistakes) / len(data))}, mistakes)
