"""Texts and pairs with a class or a score, and multiple-choice questions."""

import numbers
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from zoo.data import cells, label_sets
from zoo.data.examples import Examples
from zoo.data.frames import as_columns
from zoo.data.label_sets import Target
from zoo.data.tables import Column, Table, plain
from zoo.errors import InputError, report
from zoo.processors.texts import Text

TEXTS = {"text", "sentence", "review", "content", "comment", "tweet", "message", "document"}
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
LABELS = {"label", "labels", "class", "category", "sentiment", "target", "score", "rating"}
_TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d\d(\d\d)?|\d\d?:\d\d(:\d\d)?|\d{4}-\d\d"
    r"|(\w+,? )?(\d\d?[-. ]+[^\W\d]{3,9}[-., ]+|[^\W\d]{3,9}\.? \d\d?,? )\d\d(\d\d)?)([ T:].*)?"
)
_AMOUNT = re.compile(r"[-+\d.,'\s]+")
_TIME_NAME = re.compile(r"date|(date)?time|timestamp|(created|updated|posted)(at|on|utc)?")
_CONTEXTS = {"context", "question", "prompt", "startphrase", "ctx"}
_CHOICES = {"choices", "endings", "options"} | {
    f"{stem}{mark}" for stem in ("choice", "ending", "option") for mark in "0123456789abcdefghij"
}
_ANSWERS = {"label", "answer", "answerkey"}


class LabelledTexts(Examples[tuple[Text, Target]]):
    """(text, label) or ((first, second), label), for classification and regression.

    It takes such examples, or the texts and then their labels. For a multi-label head, an example
    has a list of labels.

    `from_file` reads CSV, TSV, JSON Lines, Parquet and .xlsx. It, `from_frame` and `from_tfds`
    take:

    - `text_columns` (one or two) and `label_column`, where the header does not make them plain.
      Several label columns each hold 0 or 1.
    - `multi_label=True`, for cells such as "joy,love"; and `label_names`, for numbered labels.
    - `weight_column`, which gives `weights`: the default `sample_weight` of `fit`.
    - `decimal` ("." or ","), where scores such as 1,200 leave it in doubt.

    Args:
        examples, labels: The examples; or the texts, and their labels.
        name: What messages call this data.

    >>> zoo.LabelledTexts([("Superb.", "pos"), ("Dull.", "neg")]).labels
    ['neg', 'pos']
    >>> zoo.LabelledTexts(["At last!", "Hm."], [["relief", "joy"], []]).labels
    ['joy', 'relief']
    """

    _NAMES = frozenset(TEXTS | LABELS | {name for pair in _PAIRS for name in pair})
    _label_column_is_inferred = False
    _decimal: str | None = None
    weights: np.ndarray | None = None

    def __init__(self, examples: Any, labels: Any = None, name: str = "the examples") -> None:
        if isinstance(labels, str):
            labels, name = None, labels
        if labels is not None:
            names = [*map(str, labels.columns)] if hasattr(labels, "columns") else None
            rows = cells.listed("labels", np.asarray(labels) if names else labels)
            is_column = names is not None and len(names) == 1
            targets = [x[0] for x in rows] if is_column else label_sets.from_marks(rows, names)
            examples = cells.paired(examples, targets, ("texts", "labels"))
            self._decimal = "." if all(isinstance(x, numbers.Real) for x in targets) else None
        super().__init__(examples, name)

    @property
    def multi_label(self) -> bool:
        """Whether the examples have lists of labels."""
        return any(not isinstance(target, str) for _, target in self)

    @property
    def labels(self) -> list[str]:
        """The classes in order: numbers by value, names by the alphabet."""
        if self.multi_label:
            return label_sets.classes_of([target for _, target in self], self._place)
        labels = [str(label) for _, label in self]
        cells.require_one_label_each(labels, self._place)
        classes = cells.sorted_labels(labels, self._place)
        are_scores = sum((cells.as_number(label) or 0) % 1 != 0 for label in classes) > 20
        if self._label_column_is_inferred and (are_scores or 50 <= 0.9 * len(self) < len(classes)):
            raise InputError(
                f"{self.name} has {len(classes):,} labels, such as {labels[0]!r:.40}, for "
                f"{len(self):,} examples. They look like ids, texts or scores, not classes. Give "
                "`label_column`, or train a regressor."
            )
        return classes

    @property
    def scores(self) -> list[float]:
        """Each example's label as a number. True and yes are 1."""
        labels = [_TRUTHS.get(str(label).lower(), str(label)) for _, label in self]
        return cells.as_scores(labels, self._place, self._decimal)

    def _pick(
        self,
        table: Table,
        text_columns: Column | Sequence[Column] | None = None,
        label_column: Column | Sequence[Column] | None = None,
        decimal: str | None = None,
        multi_label: bool = False,
        label_names: Sequence[str] | None = None,
        weight_column: Column | None = None,
    ) -> Iterable[Any]:
        weights = [table.find(column, "weight_column") for column in as_columns(weight_column)]
        if weights:
            self.weights = cells.as_weights(table.values(weights[0]), self._place)
        self._label_column_is_inferred = label_column is None
        texts = [table.find(column, "text_columns") for column in as_columns(text_columns)]
        pairs = ([table.named({name}) for name in pair] for pair in _PAIRS)
        texts = texts or next((a + b for a, b in pairs if len(a) == len(b) == 1), [])
        if not texts and len(table.named(TEXTS)) == 1:
            texts = table.named(TEXTS)
        marked = label_sets.label_columns(table, label_column)
        marked = marked or [label_column_of(table, None, texts and texts + weights)]
        others = [index for index in table.in_use() if index not in marked + weights]
        if not texts and len(others) == 1 and not table.is_id(others[0]):
            texts = others
        if len(texts) not in (1, 2) or {*marked} & {*texts}:
            raise InputError(
                f"Give one or two `text_columns`, besides the label. {table.describe()}"
            )
        if not multi_label:
            _refuse_unknown_header(table, marked[0])
        if blank := [n for n, row in table.rows if any(_is_left_blank(row[i]) for i in texts)]:
            report(f"{len(blank):,} example(s) have a blank text, first {table.place(blank[0])}.")
        names = None if label_names is None else cells.listed("label_names", label_names)
        labels = label_sets.read_targets(table, marked, multi_label, names)
        sides = [table.values(index) for index in texts]
        if decimal not in (None, ".", ","):
            raise InputError(f'`decimal` must be "." or ",", not {decimal!r}.')
        are_typed = [isinstance(x, cells.Typed | int | float) for x in labels]
        self._decimal = "." if decimal or all(are_typed) else None
        if decimal:  # It is the mark of the scores that are text.
            labels = [cells.label_of(x, self._place(index)) for index, x in enumerate(labels)]
            kinds = zip(labels, are_typed, strict=True)
            labels = [x.replace(".", decimal) if is_typed else x for x, is_typed in kinds]
            labels = cells.as_scores(labels, self._place, decimal)
        return zip(zip(*sides, strict=True) if len(sides) == 2 else sides[0], labels, strict=True)

    @staticmethod
    def _checked(example: Any, place: str) -> tuple[Text, Target]:
        text, label = cells.parts(example, place, ("text", "label"))
        if not cells.is_list(text):
            return cells.text_of(text, place), label_sets.target_of(label, place)
        first, second = cells.parts(text, place, ("first", "second"))
        pair = cells.text_of(first, place), cells.text_of(second, place)
        return pair, label_sets.target_of(label, place)


class MultipleChoice(Examples[tuple[str, tuple[str, ...], int]]):
    """(context, choices, index of the right choice from 0).

    `from_file` reads CSV, TSV, JSON Lines, Parquet and .xlsx. It, `from_frame` and `from_tfds` take
    `context_column`, `choice_columns` (several, or one that holds a list) and `label_column`, whose
    cells count from 0 or are the letters A, B, C, ...

    Args:
        examples: Tuples of those three.
        name: What messages call this data.

    >>> len(zoo.MultipleChoice([("The dog", ["barks.", "meows."], 0)]))
    1
    """

    _NAMES = frozenset(_CONTEXTS | _CHOICES | _ANSWERS)

    def _pick(
        self,
        table: Table,
        context_column: Column | None = None,
        choice_columns: Column | Sequence[Column] | None = None,
        label_column: Column | None = None,
    ) -> Iterable[Any]:
        context = table.find(context_column, "context_column", _CONTEXTS)
        label = table.find(label_column, "label_column", _ANSWERS)
        columns = [table.find(column, "choice_columns") for column in as_columns(choice_columns)]
        # The answer B means the column "option B", wherever that stands.
        by_name = sorted(table.named(_CHOICES), key=lambda i: plain((table.header or [])[i]))
        if not (columns := columns or by_name):
            raise InputError(f"Give the `choice_columns`. {table.describe()}")
        may_count_from_1 = True
        for _, row in table.rows:
            choices = row[columns[0]] if len(columns) == 1 else [row[index] for index in columns]
            answer, marks = row[label], table.classes.get(label, [])
            if isinstance(choices, Mapping) and {"text", "label"} <= choices.keys():  # As in ARC.
                choices, marks = choices["text"], [*map(str, choices["label"])]
            is_marked = isinstance(answer, str) and answer in marks
            may_count_from_1 &= not is_marked and bool(cells.as_number(str(answer)))
            yield row[context], choices, marks.index(answer) if is_marked else answer
        if may_count_from_1:
            report(
                f"{table.name}: no answer is 0, and 1 is taken for the second choice. If the "
                "answers count from 1, lower each by one, or use A, B, C."
            )

    @staticmethod
    def _checked(example: Any, place: str) -> tuple[str, tuple[str, ...], int]:
        context, choices, label = cells.parts(example, place, ("context", "choices", "index"))
        if not cells.is_list(choices) or len(choices) < 2:
            raise InputError(f"{place}: expected two or more choices, not {choices!r:.60}.")
        mark = cells.label_of(label, place).upper()
        index = ord(mark) - ord("A") if len(mark) == 1 and mark.isalpha() else cells.as_number(mark)
        if index is None or index not in range(len(choices)):
            raise InputError(
                f"{place}: the answer {label!r} is none of {len(choices)} choices. Count from 0, "
                "or use A, B, C."
            )
        texts = tuple(cells.text_of(choice, place) for choice in choices)
        return cells.text_of(context, place), texts, int(index)


def label_column_of(table: Table, column: Column | None, taken: Sequence[int]) -> int:
    """The column that is given, or has a usual name, or is the only one besides those `taken`."""
    others = [index for index in table.in_use() if index not in taken]
    if column is None and taken and len(others) == 1 and others != table.named(LABELS):
        _require_labels(table, others[0])
        return others[0]
    return table.find(column, "label_column", LABELS)


def _is_left_blank(cell: Any) -> bool:
    return cells.is_blank(cell) and cell is not cells.MISSING  # That is an error instead.


def _require_labels(table: Table, index: int) -> None:
    """The one column that is not text holds the labels, unless it plainly holds something else."""
    name = plain(table.header[index]) if table.header else ""
    values = [str(value).strip() for value in table.values(index)]
    are_distinct = len(set(values)) > max(1, 0.9 * len(values))
    are_names = len(values) >= 10 and not any(_AMOUNT.fullmatch(value) for value in values)
    if table.is_id(index) or name in ("url", "link", "file", "filename", "path", "email"):
        kind = "ids"
    elif _TIME_NAME.fullmatch(name) or 2 * len([*filter(_DATE.fullmatch, values)]) > len(values):
        kind = "dates"
    elif are_distinct and (are_names or len(" ".join(values).split()) >= 4 * len(values)):
        kind = "ids or free text"
    else:
        return
    raise InputError(
        f"The only column besides the text holds {kind}, not labels. If they are the labels, give "
        f"`label_column`. {table.describe()}"
    )


def _refuse_unknown_header(table: Table, label: int) -> None:
    """A header that is taken for data would become a class of its own."""
    if table.header is not None:
        return
    number, first = table.rows[0]
    counts = Counter(table.values(label))
    once = [name for name, count in counts.items() if count == 1]
    is_rare = first[label] in once and len(once) <= max(1, len(table.rows) // 20)
    if is_rare and cells.as_number(first[label]) is None and len(table.rows) > 2 * len(counts):
        raise InputError(
            f"{table.place(number)} looks like a header, as no other row has the label "
            f"{first[label]!r}. If it is, give `label_column` by that name; if not, add a header."
        )
