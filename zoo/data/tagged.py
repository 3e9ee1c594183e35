"""Sentences with a tag for each word, and the entities that those tags mark."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Self

from zoo.data.examples import Examples, one_column, parts, require_one_spelling, text_of
from zoo.data.lines import read_lines
from zoo.data.tables import Column, Table, format_of
from zoo.errors import InputError
from zoo.files import PathLike

_WORDS, _TAGS = {"tokens", "words"}, {"tags", "nertags", "ner", "labels"}
_PREFIXED = re.compile(r"([BIESLU])-(.+)")


def entities(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """(type, first word, word after the last), from IOB1, IOB2, IOBES or tags with no prefix."""
    found: list[tuple[str, int, int]] = []
    is_open = False
    for index, tag in enumerate(tags):
        prefix, kind = match.groups() if (match := _PREFIXED.fullmatch(tag)) else ("I", tag)
        if tag != "O" and is_open and prefix in "IEL" and found[-1][0] == kind:
            found[-1] = (kind, found[-1][1], index + 1)
        elif tag != "O":
            found.append((kind, index, index + 1))
        is_open = tag != "O" and prefix in "BI"
    return found


class TaggedSentences(Examples[tuple[tuple[str, ...], tuple[str, ...]]]):
    """(words, tags). IOB1 and IOBES tags are rewritten as IOB2.

    `from_file` reads CoNLL columns or JSON Lines. It and `from_tfds` take `word_column` and
    `tag_column`, where those are not plain.

    >>> zoo.TaggedSentences([(["Ada", "Byron", "wrote"], ["I-PER", "I-PER", "O"])]).labels
    ['O', 'B-PER', 'I-PER']
    """

    _NAMES = frozenset(_WORDS | _TAGS)

    @property
    def labels(self) -> list[str]:
        """The tags in order, "O" first. Each entity type has both its B- and its I- tag."""
        tags = {tag for _, sentence in self for tag in sentence}
        tags |= {"I-" + tag[2:] for tag in tags if tag.startswith("B-")}
        require_one_spelling(sorted(tags), self.name)
        return sorted(tags, key=lambda tag: (tag != "O", _PREFIXED.sub(r"\2", tag), tag))

    @classmethod
    def from_file(cls, path: PathLike, *, encoding: str | None = None, **columns: Any) -> Self:
        """Reads CoNLL columns (a word a line, blank lines between sentences), or JSON Lines."""
        if format_of(path) in (".json", ".jsonl", ".ndjson"):
            return super().from_file(path, encoding=encoding, **columns)
        return cls._from_table(_conll(path, encoding, **columns), word_column=1, tag_column=2)

    @classmethod
    def _pick(
        cls, table: Table, word_column: Column | None = None, tag_column: Column | None = None
    ) -> Iterable[Any]:
        words = one_column(table, word_column, "word_column", _WORDS)
        tags = one_column(table, tag_column, "tag_column", _TAGS)
        return ((cells[words], cells[tags]) for _, cells in table.rows)

    @classmethod
    def _checked(cls, example: Any, place: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        words, tags = parts(example, place, ("words", "tags"))
        if not all(isinstance(x, list | tuple) for x in example) or len(words) != len(tags):
            raise InputError(f"{place}: expected a list of words, and a list of as many tags.")
        tags = [text_of(tag, f"{place}, in the tags").strip() for tag in tags]
        if not all(tags):
            raise InputError(f"{place}: a word has no tag.")
        if all(tag == "O" or _PREFIXED.fullmatch(tag) for tag in tags):
            for kind, start, end in entities(tags):
                tags[start:end] = [f"B-{kind}"] + [f"I-{kind}"] * (end - start - 1)
        return tuple(text_of(word, place) for word in words), tuple(tags)


def _conll(
    path: PathLike,
    encoding: str | None,
    word_column: Column | None = None,
    tag_column: Column | None = None,
) -> Table:
    """A table with one row for each sentence: its words, and its tags."""
    lines = list(enumerate(read_lines(path, encoding), start=1))
    has_tabs = any("\t" in line.strip() for _, line in lines if not line.startswith("#"))
    rows = [
        (n, line.rstrip(" \t").split("\t") if has_tabs else re.findall(r"[^ \t]+", line))
        for n, line in lines
        if line.strip() and not line.startswith("-DOCSTART-")
    ]
    rows = _without_comments(rows, has_tabs)
    words = Table(str(path), None, rows)
    for number, cells in rows:
        if len(cells) != words.width or words.width < 2:
            raise InputError(
                f"{words.place(number)}: {len(cells)} column(s), where a word and its tag need "
                f"{max(2, words.width)}."
            )
    numbered = words.width > 2 and all(re.fullmatch(r"\d+([-.]\d+)?", row[0]) for _, row in rows)
    word = words.find(word_column or 1 + numbered, "word_column")
    tag = words.find(tag_column or _tag_column(words), "tag_column")

    breaks = {number for number, line in lines if not line.strip()}
    sentences: list[tuple[int, list[Any]]] = []
    previous = 0
    for number, cells in rows:
        if not sentences or not breaks.isdisjoint(range(previous, number)):
            sentences.append((number, [[], []]))
        if not numbered or cells[0].isdigit():  # CoNLL-U's "1-2" repeats the words after it.
            sentences[-1][1][0].append(cells[word])
            sentences[-1][1][1].append(cells[tag])
        previous = number
    return Table(str(path), None, sentences)


def _without_comments(rows: list[tuple[int, list[str]]], has_tabs: bool) -> Any:
    """A line that starts with # is a comment, unless it has a tagged word's shape."""
    plain = [cells for _, cells in rows if not cells[0].startswith("#")]
    width, last_cells = len(plain[0]) if plain else 0, {"O", *(row[-1] for row in plain)}

    def is_word(cells: list[str]) -> bool:
        has_tag = has_tabs or cells[-1] in last_cells or _PREFIXED.fullmatch(cells[-1])
        return len(cells) == width and bool(has_tag)

    return [(n, cells) for n, cells in rows if not cells[0].startswith("#") or is_word(cells)]


def _tag_column(words: Table) -> int:
    """The last column of IOB tags: in CoNLL-2003, chunks come before entities."""
    for index in reversed(range(1, words.width)):
        column = {cells[index].strip() for _, cells in words.rows}
        if words.width == 2 or all(tag == "O" or _PREFIXED.fullmatch(tag) for tag in column):
            return index + 1
    raise InputError(f"No column holds only IOB tags; give `tag_column`. {words.describe()}")
