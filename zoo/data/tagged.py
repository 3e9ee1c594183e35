"""Sentences with a tag for each word."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Self

from zoo.data import conll
from zoo.data.cells import as_text, is_list, label_of, listed, parts, require_one_spelling, text_of
from zoo.data.delimited import format_of
from zoo.data.examples import Examples
from zoo.data.tables import JSON_FORMATS, Column, Table
from zoo.errors import InputError
from zoo.processors.tags import STANDARD, as_iob2, inside

_COLUMNS = ("word_column", "tag_column")


class TaggedSentences(Examples[tuple[tuple[str, ...], tuple[str, ...]]]):
    """(words, tags). IOB1, IOBES, BILOU and BMES tags, in either case, are rewritten as IOB2.

    `from_file` reads a word a row (CoNLL, TSV, CSV, .xlsx or Parquet), or a sentence a row, as two
    lists (JSON Lines or Parquet); `from_frame` reads either. They and `from_tfds` take
    `word_column` and `tag_column`, where those are not plain, and `tag_names` for numbered tags.

    Args:
        examples: For each sentence, its list of words and its list of tags.
        name: What messages call this data.

    >>> zoo.TaggedSentences([(["Ada", "Byron", "wrote"], ["I-PER", "I-PER", "O"])]).labels
    ['O', 'B-PER', 'I-PER']
    """

    _NAMES = frozenset(conll.WORDS | conll.TAGS)

    @property
    def labels(self) -> list[str]:
        """The tags in order, "O" first. Each entity type has both its B- and its I- tag."""
        found = [
            (index, form)
            for index, (_, sentence) in enumerate(self)
            for tag in dict.fromkeys(sentence)
            for form in (tag, inside(tag))
        ]
        require_one_spelling(found, self._place)
        tags = {tag for _, tag in found}
        return sorted(tags, key=lambda tag: (tag != "O", STANDARD.sub(r"\2", tag), tag))

    @classmethod
    def _from_lines(cls, name: str, lines: list[str], /, **columns: Any) -> Self:
        if format_of(name) in JSON_FORMATS:
            return super()._from_lines(name, lines, **columns)
        chosen = [columns.pop(option, None) for option in _COLUMNS]
        table, breaks = conll.words_of(name, lines, *chosen)
        return super()._from_table(conll.sentences(table, breaks, *chosen), **columns)

    @classmethod
    def _from_table(cls, table: Table, /, **columns: Any) -> Self:
        if all(isinstance(cell, str) for _, cells in table.rows for cell in cells):  # A word a row.
            numbers = [number for number, _ in table.rows]
            blank = set(range(numbers[0], numbers[-1])).difference(numbers)
            table = conll.sentences(table, blank, *(columns.pop(x, None) for x in _COLUMNS))
        return super()._from_table(table, **columns)

    def _pick(
        self,
        table: Table,
        word_column: Column | None = None,
        tag_column: Column | None = None,
        tag_names: Sequence[str] = (),
    ) -> Iterable[Any]:
        words = table.find(word_column, "word_column", conll.WORDS)
        tags = table.find(tag_column, "tag_column", conll.TAGS)
        numbers = table.classes.get(tags) or map(str, itertools.count())
        names = dict(zip(numbers, listed("tag_names", tag_names), strict=False))
        for number, row in table.rows:
            if not names or not is_list(row[tags]):
                yield row[words], row[tags]
            elif set(marks := [*map(as_text, row[tags])]) <= names.keys():
                yield row[words], [names[mark] for mark in marks]
            else:
                raise InputError(f"{table.place(number)}: `tag_names` has no name for some tag.")

    @staticmethod
    def _checked(example: Any, place: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        words, tags = parts(example, place, ("words", "tags"))
        if not is_list(words) or not is_list(tags) or len(words) != len(tags):
            raise InputError(f"{place}: expected a list of words, and a list of as many tags.")
        names = [label_of(tag, f"{place}, in the tags") for tag in tags]
        if not all(isinstance(tag, str) for tag in tags):
            raise InputError(f"{place}: the tags are numbers. Give `tag_names`, such as O, B-PER.")
        return tuple(text_of(word, place) for word in words), tuple(as_iob2(names))
