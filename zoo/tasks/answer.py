"""Question answering: the best span in any of a context's overlapping windows."""

import bisect
from collections.abc import Iterable, Sequence
from typing import overload

import numpy as np

from zoo.configs.bert import BertConfig
from zoo.data.questions import Questions
from zoo.errors import InputError, positive_int, report
from zoo.processors.rows import Windowed, in_windows
from zoo.processors.subwords import Framed, Subwords
from zoo.processors.texts import as_texts, preview
from zoo.processors.words import word_starts
from zoo.tasks import metrics
from zoo.tasks.engines import TextEngine
from zoo.tasks.reports import Mistake, Report
from zoo.tasks.steps import Span, softmax, span, window_logits

WINDOW = 384  # With which SQuAD models are commonly trained.


class Answerer(TextEngine):
    @overload
    def answer(
        self,
        questions: str,
        contexts: str,
        *,
        batch_size: int = 32,
        max_tokens: int = 30,
        allow_empty: bool = False,
    ) -> Span: ...
    @overload
    def answer(
        self,
        questions: Iterable[str],
        contexts: str | Iterable[str],
        *,
        batch_size: int = 32,
        max_tokens: int = 30,
        allow_empty: bool = False,
    ) -> list[Span]: ...
    def answer(
        self,
        questions: str | Iterable[str],
        contexts: str | Iterable[str],
        *,
        batch_size: int = 32,
        max_tokens: int = 30,
        allow_empty: bool = False,
    ) -> Span | list[Span]:
        """The `Span` of its context that answers each question. A context may have any length.

        Args:
            questions: The questions.
            contexts: One for each question, or one for all.
            batch_size: How many windows to read at once.
            max_tokens: The longest answer.
            allow_empty: Answer "" where the model finds none, as SQuAD 2.0 models can.

        >>> model = zoo.load("distilbert/distilbert-base-cased-distilled-squad")
        >>> model.answer("Where did Ada live?", "Ada lived in London.").text
        'London'
        """
        self._require("answer")
        asked, texts = as_texts("questions", questions), as_texts("contexts", contexts)
        texts = texts * len(asked) if isinstance(contexts, str) else texts
        if len(asked) != len(texts):
            raise InputError(f"There are {len(asked)} questions but {len(texts)} contexts.")
        max_tokens = positive_int("max_tokens", max_tokens)
        found = window_logits(self, prepare(self.config, self.tokenizer, asked, texts), batch_size)
        results = [finish(*each, max_tokens, allow_empty) for each in found]
        return results[0] if isinstance(questions, str) else results


def prepare(
    config: BertConfig, tokenizer: Subwords, questions: Sequence[str], contexts: Sequence[str]
) -> list[Windowed]:
    length = min(WINDOW, config.max_length)
    room = length - tokenizer.frame_size(2)
    distinct = list(dict.fromkeys(contexts))
    tokenized = dict(zip(distinct, tokenizer.tokenize(distinct), strict=True))
    prepared, cut = [], []
    for question, context in zip(tokenizer.tokenize(questions), contexts, strict=True):
        tokens = tokenized[context]
        asked = question.ids[: max(room // 2, room - max(1, len(tokens.ids)))]
        if len(asked) < len(question.ids):
            cut.append(question.text)
        prepared.append(in_windows(tokenizer, tokens, length, asked))
    if cut:
        report(f"{len(cut):,} question(s) were cut to half a window, first {preview(cut[0])}.")
    return prepared


def finish(
    context: Windowed, logits: Sequence[np.ndarray], max_tokens: int, allow_empty: bool
) -> Span:
    tokens, windows = context.tokens, zip(context.windows, logits, strict=True)
    candidates = [_best(found, part, row, max_tokens) for (part, row), found in windows]
    total, first, last, probability = max(spanned for spanned, _ in candidates)
    empty_total, empty_probability = min(empty for _, empty in candidates)
    if not tokens.ids or (allow_empty and empty_total > total):
        return Span("", "answer", 0, 0, empty_probability)
    borders = [*word_starts(tokens), len(tokens.ids)]  # An answer is made of whole words.
    first = borders[bisect.bisect_right(borders, first) - 1]
    last = borders[bisect.bisect_right(borders, last)] - 1
    start, end = tokens.offsets[first][0], tokens.offsets[last][1]
    return span(tokens.text, start, end, "answer", probability)


def score(model: Answerer, data: Questions, batch_size: int) -> Report:
    questions, contexts, answers = zip(*data, strict=True)
    found = model.answer(questions, contexts, batch_size=batch_size, allow_empty=not all(answers))
    expected = [[text for text, _ in some] for some in answers]
    mistakes = (
        Mistake(index, question, some, one.text, (1 - overlap / 100) * one.score)
        for index, (question, some, one) in enumerate(zip(questions, expected, found, strict=True))
        if (overlap := metrics.answering([some], [one.text])["f1"]) < 100
    )
    return Report(metrics.answering(expected, [one.text for one in found]), mistakes)


def _best(
    logits: np.ndarray, part: range, row: Framed, max_tokens: int
) -> tuple[tuple[float, int, int, float], tuple[float, float]]:
    """The best span's (logit, first token, last token, probability); and those of no span."""
    allowed = logits[[0, *range(row.starts[1], row.starts[1] + len(part))]].T
    probabilities = softmax(allowed)
    empty = float(allowed[:, 0].sum()), float(probabilities[:, 0].prod())
    if not part:
        return (-np.inf, 0, 0, 0.0), empty
    totals = allowed[0, 1:, None] + allowed[1, None, 1:]
    fits = np.triu(np.tri(len(part), k=max_tokens - 1, dtype=bool))
    first, last = divmod(int(np.where(fits, totals, -np.inf).argmax()), len(part))
    probability = float(probabilities[0, first + 1] * probabilities[1, last + 1])
    return (float(totals[first, last]), part[first], part[last], probability), empty
