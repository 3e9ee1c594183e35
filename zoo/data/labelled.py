"""Texts and pairs with a class or a score, and multiple-choice questions."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from zoo.data.examples import (
    Examples,
    as_columns,
    as_number,
    label_of,
    one_column,
    parts,
    sorted_labels,
    text_of,
)
from zoo.data.tables import Column, Table, plain
from zoo.errors import InputError, report

Text = str | tuple[str, str]

_TEXTS = {"text", "sentence", "review", "content", "comment", "tweet", "message", "document"}
_PAIRS = (
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("text", "textpair"),
    ("text", "text2"),
    ("sentence", "sentence2"),
    ("sentencea", "sentenceb"),
    ("query", "document"),
    ("query", "text"),
    ("question", "text"),
)
_LABELS = {"label", "labels", "class", "category", "sentiment", "target", "score", "rating"}
_COUNTERS = {"", "id", "idx", "index", "no", "row", "unnamed0"}
_ID = re.compile(r"[_ ](?i:id)$|[a-z]I[dD]$")
_CONTEXTS = {"context", "question", "prompt", "startphrase", "ctx"}
_CHOICES = {"choices", "endings", "options"} | {
    f"{stem}{mark}" for stem in ("choice", "ending", "option") for mark in "0123456789abcdefghij"
}
_ANSWERS = {"label", "answer"}


class LabelledTexts(Examples[tuple[Text, str]]):
    """(text, label) or ((first, second), label), for classification and regression.

    `from_file` and `from_tfds` take `text_columns` (one or two) and `label_column`, where the
    header does not make them plain.

    >>> zoo.LabelledTexts([("Superb.", "pos"), ("Dull.", "neg")]).labels
    ['neg', 'pos']
    """

    _NAMES = frozenset(_TEXTS | _LABELS | {name for pair in _PAIRS for name in pair})

    @property
    def labels(self) -> list[str]:
        """The classes in order: numbers by value, names by the alphabet."""
        return sorted_labels([label for _, label in self], self._place)

    @property
    def scores(self) -> list[float]:
        """Each example's label as a number."""
        scores = [as_number(label) for _, label in self]
        for (text, label), score in zip(self, scores, strict=True):
            if score is None:
                raise InputError(
                    f"Regression needs numbers, but {self.name} has {label!r} for {text!r:.60}."
                )
        return [score for score in scores if score is not None]

    @classmethod
    def _pick(
        cls,
        table: Table,
        text_columns: Column | Sequence[Column] | None = None,
        label_column: Column | None = None,
    ) -> Iterable[Any]:
        texts = [table.find(column, "text_columns") for column in as_columns(text_columns)]
        pairs = ([index for name in pair for index in table.guess({name})] for pair in _PAIRS)
        texts = texts or next((pair for pair in pairs if len(pair) == 2), [])
        if not texts and len(table.guess(_TEXTS)) == 1:
            texts = table.guess(_TEXTS)
        others = set(range(table.width)) - set(texts)
        has_ids = table.guess(_COUNTERS) or any(map(_ID.search, table.header or ()))
        if label_column is None and len(others) == 1 and not has_ids:
            label_column = others.pop() + 1
        label = one_column(table, label_column, "label_column", _LABELS)
        if not texts and table.width == 2:
            texts = [1 - label]
        if len(texts) not in (1, 2) or label in texts:
            raise InputError(
                f"Give one or two `text_columns`, besides the label. {table.describe()}"
            )
        _refuse_unknown_header(table, label)
        if blank := [n for n, cells in table.rows if any(not str(cells[i]).strip() for i in texts)]:
            report(f"{len(blank):,} example(s) have a blank text, first {table.place(blank[0])}.")
        for _, cells in table.rows:
            text = tuple(cells[i] for i in texts) if len(texts) == 2 else cells[texts[0]]
            yield text, cells[label]

    @classmethod
    def _checked(cls, example: Any, place: str) -> tuple[Text, str]:
        text, label = parts(example, place, ("text", "label"))
        if isinstance(text, list | tuple):
            text = tuple(text_of(part, place) for part in parts(text, place, ("first", "second")))
        else:
            text = text_of(text, place)
        return text, label_of(label, place)


class MultipleChoice(Examples[tuple[str, tuple[str, ...], int]]):
    """(context, choices, index of the right choice from 0).

    `from_file` and `from_tfds` take `context_column`, `choice_columns` (several, or one that holds
    a list) and `label_column`, whose cells count from 0 or are the letters A, B, C, ...

    >>> len(zoo.MultipleChoice([("The dog", ["barks.", "meows."], 0)]))
    1
    """

    _NAMES = frozenset(_CONTEXTS | _CHOICES | _ANSWERS)

    @classmethod
    def _pick(
        cls,
        table: Table,
        context_column: Column | None = None,
        choice_columns: Column | Sequence[Column] | None = None,
        label_column: Column | None = None,
    ) -> Iterable[Any]:
        context = one_column(table, context_column, "context_column", _CONTEXTS)
        label = one_column(table, label_column, "label_column", _ANSWERS)
        columns = [table.find(column, "choice_columns") for column in as_columns(choice_columns)]
        # The answer B means the column "option B", wherever that stands.
        by_name = sorted(table.guess(_CHOICES), key=lambda i: plain((table.header or [])[i]))
        if not (columns := columns or by_name):
            raise InputError(f"Give the `choice_columns`. {table.describe()}")
        for _, cells in table.rows:
            choices = [cells[index] for index in columns]
            yield cells[context], choices[0] if len(choices) == 1 else choices, cells[label]
        if all(as_number(str(cells[label])) for _, cells in table.rows):
            report(
                f"{table.name}: no answer is 0, and 1 is taken for the second choice. If the "
                "answers count from 1, lower each by one, or use A, B, C."
            )

    @classmethod
    def _checked(cls, example: Any, place: str) -> tuple[str, tuple[str, ...], int]:
        context, choices, label = parts(example, place, ("context", "choices", "index"))
        if not isinstance(choices, list | tuple) or len(choices) < 2:
            raise InputError(f"{place}: expected two or more choices, not {choices!r:.60}.")
        mark = str(label).strip().upper()
        index = ord(mark) - ord("A") if len(mark) == 1 and mark.isalpha() else as_number(mark)
        if index is None or index not in range(len(choices)):
            raise InputError(
                f"{place}: the answer {label!r} is none of {len(choices)} choices. Count from 0, "
                "or use A, B, C."
            )
        return text_of(context, place), tuple(text_of(c, place) for c in choices), int(index)


def _refuse_unknown_header(table: Table, label: int) -> None:
    """A header that is taken for data would become a class of its own."""
    if table.header is not None:
        return
    number, first = table.rows[0]
    counts = Counter(cells[label] for _, cells in table.rows)
    once = [name for name, count in counts.items() if count == 1]
    is_rare = first[label] in once and len(once) <= max(1, len(table.rows) // 20)
    if is_rare and as_number(first[label]) is None and len(table.rows) > 2 * len(counts):
        raise InputError(
            f"{table.place(number)} looks like a header, as no other row has the label "
            f"{first[label]!r}. If it is, give `label_column` by that name; if not, add a header."
        )
