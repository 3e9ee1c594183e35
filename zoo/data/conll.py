"""Files with one word on each line, and blank lines between sentences."""

import csv
import re
from collections import Counter
from typing import Any

from zoo.data import tags
from zoo.data.lines import read_all_lines
from zoo.data.tables import Column, Table, format_of, plain
from zoo.errors import InputError
from zoo.files import PathLike

WORDS = {"token", "tokens", "word", "words", "form"}
TAGS = {"tag", "tags", "ner", "nertag", "nertags", "labels"}
_SENTENCES = {"sentence", "sentenceid", "sentid"}
_CHUNKS = {"NP", "VP", "PP", "ADJP", "ADVP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP"}

_Rows = list[tuple[int, list[str]]]


def read_conll(
    path: PathLike, encoding: str | None, word_column: Column | None, tag_column: Column | None
) -> Table:
    """A table with one row for each sentence: its words, and its tags."""
    rows, breaks = _rows(path, encoding)
    names, header = {plain(cell) for _, cells in rows[:1] for cell in cells}, None
    chosen = {plain(column) for column in (word_column, tag_column) if isinstance(column, str)}
    if names & chosen or (names & WORDS and names & {*TAGS, "label"}):
        header = rows.pop(0)[1]
    table = Table(str(path), header, rows)
    for number, cells in rows:
        if len(cells) != len(header or rows[0][1]) or len(cells) < 2:
            raise InputError(
                f"{table.place(number)}: {len(cells)} column(s), where a word and its tag need "
                f"{max(2, len(header or rows[0][1]))}."
            )
    numbered = header is None and table.width > 2
    numbered = numbered and all(re.fullmatch(r"\d+([-.]\d+)?", cells[0]) for _, cells in rows)
    tag = _tag_column(table) if tag_column is None else table.find(tag_column, "tag_column")
    word = next(i for i in (*table.guess(WORDS), int(numbered), 1, 0) if i != tag)
    word = word if word_column is None else table.find(word_column, "word_column")

    sentences: list[tuple[int, list[Any]]] = []
    previous, sentence_columns, current = 0, table.guess(_SENTENCES)[:1], ""
    for number, cells in rows:
        name = "".join(cells[index].strip() for index in sentence_columns) or current
        if not sentences or name != current or not breaks.isdisjoint(range(previous, number)):
            sentences.append((number, [[], []]))
        if not numbered or cells[0].isdigit():  # CoNLL-U's "1-2" repeats the words after it.
            sentences[-1][1][0].append(cells[word])
            sentences[-1][1][1].append(cells[tag])
        previous, current = number, name
    return Table(str(path), None, sentences)


def _rows(path: PathLike, encoding: str | None) -> tuple[_Rows, set[int]]:
    """The cells of each word's line, and the numbers of the blank lines."""
    lines = list(enumerate(read_all_lines(path, encoding), start=1))
    has_tabs = any("\t" in line.strip() for _, line in lines if not line.startswith("#"))
    separator = max(",;", key="".join(line for _, line in lines[:50]).count)

    def split(line: str) -> list[str]:
        if has_tabs:
            return line.rstrip(" \t").split("\t")
        if format_of(path) == ".csv":
            return next(csv.reader([line.replace("\r", " ")], delimiter=separator), [])
        return re.findall(r"[^ \t]+", line)

    rows = [(number, split(line)) for number, line in lines if not line.startswith("-DOCSTART-")]
    breaks = {number for number, cells in rows if not "".join(cells).strip()}
    return _without_comments([row for row in rows if row[0] not in breaks], has_tabs), breaks


def _without_comments(rows: _Rows, has_tabs: bool) -> _Rows:
    """A line that starts with # is a comment, unless it has a tagged word's shape."""
    others = [cells for _, cells in rows if not cells[0].startswith("#")]
    width, last_cells = len(others[0]) if others else 0, {"O", *(cells[-1] for cells in others)}

    def is_word(cells: list[str]) -> bool:
        has_tag = has_tabs or cells[-1] in last_cells or tags.STANDARD.fullmatch(cells[-1])
        return len(cells) == width and bool(has_tag)

    return [(n, cells) for n, cells in rows if not cells[0].startswith("#") or is_word(cells)]


def _tag_column(table: Table) -> int:
    """The one column that is mostly IOB tags, not counting CoNLL-2003's chunks."""
    if len(named := table.guess({*TAGS, "label"})) == 1:
        return named[0]
    kinds = {}
    for index in range(table.width):
        counts = Counter(cells[index].strip() for _, cells in table.rows)
        marked = {tag: found["kind"] for tag in counts if (found := tags.parse(tag))}
        if counts["O"] + sum(map(counts.__getitem__, marked)) > counts.total() / 2:
            kinds[index] = set(marked.values())
    found_at = [index for index in kinds if not kinds[index] or kinds[index] - _CHUNKS] or [*kinds]
    if not found_at and table.width == 2:
        return 1
    if len(found_at) != 1:
        raise InputError(f"Cannot tell which are the tags; give `tag_column`. {table.describe()}")
    for number, cells in table.rows if kinds[found_at[0]] else ():
        if (tag := cells[found_at[0]].strip()) != "O" and not tags.parse(tag):
            raise InputError(f"{table.place(number)}: {tag!r} is not an IOB tag like the others.")
    return found_at[0]
