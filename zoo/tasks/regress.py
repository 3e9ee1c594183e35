"""One number for a text or a pair of texts."""

from collections.abc import Iterable
from typing import overload

from zoo.data.labelled import LabelledTexts
from zoo.processors.texts import Text, as_texts_or_pairs
from zoo.tasks import metrics
from zoo.tasks.engines import TextEngine
from zoo.tasks.reports import Mistake, Report
from zoo.tasks.steps import text_logits


class Regressor(TextEngine):
    @overload
    def regress(self, texts: Text, *, batch_size: int = 32) -> float: ...
    @overload
    def regress(self, texts: Iterable[Text], *, batch_size: int = 32) -> list[float]: ...
    def regress(self, texts: Text | Iterable[Text], *, batch_size: int = 32) -> float | list[float]:
        """A number for each text, or for each pair given as a tuple of two.

        Args:
            texts: A list gives a list, and one gives one float.
            batch_size: How many to compute at once.

        >>> model = zoo.load("cross-encoder/ms-marco-MiniLM-L6-v2")
        >>> model.regress(("Do dogs bark?", "Dogs bark at strangers.")) > 0
        True
        """
        self._require("regress")
        items, is_one = as_texts_or_pairs("texts", texts)
        results = [float(row[0]) for row in text_logits(self, items, batch_size)]
        return results[0] if is_one else results


def score(model: TextEngine, data: LabelledTexts, batch_size: int) -> Report:
    texts, expected = [text for text, _ in data], data.scores
    found = [float(row[0]) for row in text_logits(model, texts, batch_size)]
    rows = enumerate(zip(texts, expected, found, strict=True))
    mistakes = (Mistake(i, text, a, b, abs(a - b)) for i, (text, a, b) in rows if a != b)
    return Report(metrics.correlation(expected, found), mistakes)
