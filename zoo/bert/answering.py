"""Question answering: the best span in any of a context's overlapping windows."""

import bisect
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from keras import ops

from zoo import metrics
from zoo.bert import rows
from zoo.bert.results import Span, span
from zoo.bert.words import word_starts
from zoo.data.batching import EMPTY, Example
from zoo.data.questions import Questions
from zoo.data.splitting import windows
from zoo.data.subwords import Framed, Tokens
from zoo.errors import report
from zoo.labels import softmax
from zoo.texts import preview

if TYPE_CHECKING:
    from zoo.bert.model import Bert

# The sizes with which SQuAD models are commonly trained.
_WINDOW, _OVERLAP, MAX_TOKENS = 384, 128, 30

_Windows = list[tuple[range, Framed]]


@keras.saving.register_keras_serializable(package="keras_attn.zoo")
class SpanLoss(keras.losses.Loss):
    """Cross-entropy of (batch, length, 2) logits over the real positions, for start and end.

    The targets have the same shape: 1 at the answer's border, 0 elsewhere and -1 on padding.
    """

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        marks, logits = ops.swapaxes(y_true, 1, 2), ops.swapaxes(y_pred, 1, 2)
        losses = -ops.sum(
            ops.where(marks > 0, ops.log_softmax(ops.where(marks < 0, -1e9, logits)), 0.0), axis=2
        )
        weights = ops.cast(ops.any(marks > 0, axis=(1, 2)), "float32")
        weights = weights if sample_weight is None else weights * sample_weight
        return super().__call__(weights, ops.mean(losses, axis=1), weights)

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return y_pred


def answer(
    model: "Bert",
    questions: Sequence[str],
    contexts: Sequence[str],
    batch_size: int,
    max_tokens: int,
    allow_empty: bool,
) -> list[Span]:
    split = _windows(model, questions, contexts)
    framed = [row for _, parts in split for _, row in parts]
    found, results = iter(rows.run(model, model._predict, framed, batch_size)), []
    for tokens, parts in split:
        candidates = [_best(next(found), part, row, max_tokens) for part, row in parts]
        total, first, last, chance = max(spanned for spanned, _ in candidates)
        empty_total, empty_chance = min(empty for _, empty in candidates)
        if not tokens.ids or (allow_empty and empty_total > total):
            results.append(Span("", "answer", 0, 0, empty_chance))
            continue
        # An answer is made of whole words.
        borders = [*word_starts(tokens), len(tokens.ids)]
        first = borders[bisect.bisect_right(borders, first) - 1]
        last = borders[bisect.bisect_right(borders, last)] - 1
        start, end = tokens.offsets[first][0], tokens.offsets[last][1]
        results.append(span(tokens.text, start, end, "answer", chance))
    return results


def score(model: "Bert", data: Questions, batch_size: int) -> metrics.Scores:
    questions, contexts, answers = zip(*data, strict=True)
    found = answer(model, questions, contexts, batch_size, MAX_TOKENS, not all(answers))
    expected = [[text for text, _ in some] for some in answers]
    return metrics.answering(expected, [one.text for one in found])


def batches(model: "Bert", data: Questions, layout: dict[str, Any]) -> Any:
    questions, contexts, answers = zip(*data, strict=True)

    def examples() -> Iterator[Example]:
        for (tokens, parts), some in zip(
            _windows(model, questions, contexts), answers, strict=True
        ):
            inside = [
                index
                for text, at in some[:1]
                for index, (start, end) in enumerate(tokens.offsets)
                if start < at + len(text) and end > at
            ]
            for part, row in parts:
                # A window that lacks the whole answer points at its first token.
                is_here = inside and inside[0] in part and inside[-1] in part
                shift = row.starts[1] - part.start
                borders = [inside[0] + shift, inside[-1] + shift] if is_here else [0, 0]
                yield borders, row.segments, row.ids

    def assemble(_: Any, borders: np.ndarray, segments: np.ndarray, ids: np.ndarray) -> Any:
        marks = np.arange(ids.shape[1])[:, None] == borders[:, None, :2]
        targets = np.where(ids[:, :, None] == EMPTY, EMPTY, marks).astype("int32")
        return rows.inputs(model, ids, segments), targets

    return rows.training_batches(model, examples(), 3, assemble, layout)


def _windows(
    model: "Bert", questions: Sequence[str], contexts: Sequence[str]
) -> list[tuple[Tokens, _Windows]]:
    tokenizer = model.tokenizer
    room = min(_WINDOW, model.config.max_length) - tokenizer.frame_size(2)
    distinct = list(dict.fromkeys(contexts))
    tokenized = dict(zip(distinct, tokenizer.tokenize(distinct), strict=True))
    split, cut = [], []
    for question, context in zip(tokenizer.tokenize(questions), contexts, strict=True):
        tokens = tokenized[context]
        asked = question.ids[: max(room // 2, room - max(1, len(tokens.ids)))]
        if len(asked) < len(question.ids):
            cut.append(question.text)
        parts = windows(len(tokens.ids), room - len(asked), _OVERLAP)
        framed = [(p, tokenizer.frame(asked, tokens.ids[p.start : p.stop])) for p in parts]
        split.append((tokens, framed))
    if cut:
        report(f"{len(cut):,} question(s) were cut to half a window, first {preview(cut[0])}.")
    return split


def _best(
    logits: np.ndarray, part: range, row: Framed, max_tokens: int
) -> tuple[tuple[float, int, int, float], tuple[float, float]]:
    """(logit, first token, last token, chance) of the best span, and (logit, chance) of none."""
    allowed = logits[[0, *range(row.starts[1], row.starts[1] + len(part))]].T
    chances = softmax(allowed)
    empty = float(allowed[:, 0].sum()), float(chances[:, 0].prod())
    if not part:
        return (-np.inf, 0, 0, 0.0), empty
    totals = allowed[0, 1:, None] + allowed[1, None, 1:]
    fits = np.triu(np.tri(len(part), k=max_tokens - 1, dtype=bool))
    first, last = divmod(int(np.where(fits, totals, -np.inf).argmax()), len(part))
    chance = float(chances[0, first + 1] * chances[1, last + 1])
    return (float(totals[first, last]), part[first], part[last], chance), empty
