"""Texts that belong together, from which an embedding model learns."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from zoo.data import cells
from zoo.data.examples import Examples
from zoo.data.frames import as_columns
from zoo.data.labelled import LABELS, LabelledTexts
from zoo.data.tables import Column, Table, plain
from zoo.errors import InputError

_QUERIES = {"query", "question", "anchor", "sentence1", "text1", "question1", "title"}
_PASSAGES = {"passage", "positive", "pos", "document", "answer", "context", "text", "body"}
_PASSAGES |= {"sentence2", "text2", "question2"}
_NEGATIVES = re.compile(r"(hard)?neg(ative.*|s?\d*)")
_JUDGEMENTS = re.compile(r"label|score|rating|duplicate|relevan|similar|match|entail")


class _HasScoresError(InputError):
    pass


class TextPairs(Examples[tuple[str, ...]]):
    """(query, passage), or (query, passage, negative, ...) with passages that do not fit it.

    `from_file` reads CSV, TSV, JSON Lines, Parquet and .xlsx. It, `from_frame` and `from_tfds` take
    `text_columns` in that order, where the header does not make them plain. Pairs with a score go
    into `LabelledTexts`.

    Args:
        examples: Tuples of texts.
        name: What messages call this data.

    >>> list(zoo.TextPairs.from_frame({"answer": ["At nine."], "question": ["When?"]}))
    [('When?', 'At nine.')]
    """

    _NAMES = frozenset(_QUERIES | _PASSAGES | LABELS | {"negative"})

    def _pick(self, table: Table, text_columns: Sequence[Column] | None = None) -> Iterable[Any]:
        found = [table.find(column, "text_columns") for column in as_columns(text_columns)]
        named = table.named(_QUERIES), table.named(_PASSAGES)
        if not found and len(named[0]) == len(named[1]) == 1:
            negatives = {x for x in map(plain, table.header or ()) if _NEGATIVES.fullmatch(x)}
            found = [
                *named[0],
                *named[1],
                *(i for i in table.named(negatives) if not table.is_id(i)),
            ]
        others = [i for i in table.in_use() if i not in found and not table.is_id(i)]
        if any(_holds_scores(table, index) for index in others):
            raise _HasScoresError(
                f"{table.name} has scores or verdicts, so not all of its pairs may belong "
                "together. Read it as `zoo.LabelledTexts`; or keep the pairs that do, and drop "
                "that column."
            )
        if len(found := found or (others if len(others) == 2 else [])) < 2:
            raise InputError(
                f"Give `text_columns`: the query, the passage and any negatives. {table.describe()}"
            )
        for _, row in table.rows:
            negatives_of_row = (x for index in found[2:] for x in as_columns(row[index]))
            yield row[found[0]], row[found[1]], *negatives_of_row

    @staticmethod
    def _checked(example: Any, place: str) -> tuple[str, ...]:
        if not cells.is_list(example) or len(example) < 2:
            raise InputError(f"{place}: expected (query, passage), not {example!r:.80}.")
        query, passage, *negatives = example
        texts = [query, passage, *(x for x in negatives if not cells.is_blank(x))]
        if any(map(cells.is_blank, texts)):
            raise InputError(f"{place}: the query or its passage is blank. Remove the row.")
        return tuple(cells.text_of(text, place) for text in texts)


def pairs_or_scored(read: Callable[[Any], Any]) -> Any:
    """What `read` gives for the class that suits its table."""
    try:
        return read(TextPairs)
    except _HasScoresError:
        return read(LabelledTexts)


def _holds_scores(table: Table, index: int) -> bool:
    """Whether its name or its cells tell of scores or verdicts. A year or a topic is neither."""
    values = {str(value).strip().lower() for value in table.values(index)}
    small = [x for x in map(cells.as_number, values) if x is not None and abs(x) <= 100]
    is_named = table.header and _JUDGEMENTS.search(plain(table.header[index]))
    are_verdicts = values <= {"true", "false", "yes", "no"} or "entailment" in values
    return len(values) > 1 and bool(is_named or are_verdicts or 2 * len(small) > len(values))
