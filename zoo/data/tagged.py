"""Sentences with a tag for each word."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from zoo.data import conll
from zoo.data.examples import Examples, one_column, parts, require_one_spelling, text_of
from zoo.data.tables import Column, Table, format_of
from zoo.data.tags import STANDARD, as_iob2, inside
from zoo.errors import InputError
from zoo.files import PathLike


class TaggedSentences(Examples[tuple[tuple[str, ...], tuple[str, ...]]]):
    """(words, tags). IOB1 and IOBES tags are rewritten as IOB2.

    `from_file` and `from_tfds` take `word_column` and `tag_column`, where those are not plain, and
    `tag_names` for tags that are numbers.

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
    def from_file(cls, path: PathLike, *, encoding: str | None = None, **columns: Any) -> Self:
        """Reads a word a line (CoNLL, TSV or CSV), or a sentence a line (JSON Lines)."""
        if format_of(path) in (".json", ".jsonl", ".ndjson"):
            return super().from_file(path, encoding=encoding, **columns)
        chosen = (columns.pop(name, None) for name in ("word_column", "tag_column"))
        table = conll.read_conll(path, encoding, *chosen)
        return cls._from_table(table, word_column=1, tag_column=2, **columns)

    @classmethod
    def _pick(
        cls,
        table: Table,
        word_column: Column | None = None,
        tag_column: Column | None = None,
        tag_names: Sequence[str] = (),
    ) -> Iterable[Any]:
        words = one_column(table, word_column, "word_column", conll.WORDS)
        tags = one_column(table, tag_column, "tag_column", conll.TAGS)
        names = {str(index): name for index, name in enumerate(tag_names)}
        for number, cells in table.rows:
            if not names or not isinstance(cells[tags], list):
                yield cells[words], cells[tags]
            elif {str(tag) for tag in cells[tags]} <= names.keys():
                yield cells[words], [names[str(tag)] for tag in cells[tags]]
            else:
                raise InputError(f"{table.place(number)}: `tag_names` has no name for some tag.")

    @classmethod
    def _checked(cls, example: Any, place: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        words, tags = parts(example, place, ("words", "tags"))
        if not all(isinstance(x, list | tuple) for x in example) or len(words) != len(tags):
            raise InputError(f"{place}: expected a list of words, and a list of as many tags.")
        if any(isinstance(tag, int) for tag in tags):
            raise InputError(f"{place}: the tags are numbers. Give `tag_names`, such as O, B-PER.")
        tags = [text_of(tag, f"{place}, in the tags").strip() for tag in tags]
        if not all(tags):
            raise InputError(f"{place}: a word has no tag.")
        return tuple(text_of(word, place) for word in words), tuple(as_iob2(tags))
