"""Files with one word on each line, and blank lines between sentences."""

import csv
import itertools
import re
from collections import Counter
from typing import Any

from zoo.data import tags
from zoo.data.lines import read_all_lines
from zoo.data.tables import (
    QUOTED_CELL,
    SEPARATOR_LINE,
    Column,
    Table,
    format_of,
    known_names,
    plain,
    split_off_header,
    unquoted,
)
from zoo.errors import InputError, report
from zoo.files import PathLike

WORDS = {"token", "tokens", "word", "words", "form"}
TAGS = {"tag", "tags", "ner", "nertag", "nertags", "labels"}
_SENTENCE = re.compile("sent(ence)?(id|idx|index|no|num|number)?")
_LONGEST_SENTENCE = 1000
_CHUNKS = {"NP", "VP", "PP", "ADJP", "ADVP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP"}

_Rows = list[tuple[int, list[str]]]


def read_conll(
    path: PathLike, encoding: str | None, word_column: Column | None, tag_column: Column | None
) -> Table:
    """A table with one row for each sentence: its words, and its tags."""
    rows, breaks = _rows(path, encoding)
    chosen = {plain(column) for column in (word_column, tag_column) if isinstance(column, str)}

    def likeness(cells: list[str]) -> int:
        names = set(map(plain, cells))
        if names & chosen or (names & WORDS and names & {*TAGS, "label"}):
            return 2
        has_tag = any(cell == "O" or tags.STANDARD.fullmatch(cell) for cell in cells)
        return 0 if has_tag or len(rows) < 3 else known_names(cells, rows, WORDS)

    header, body = split_off_header(str(path), rows, likeness)
    rows = list(body)
    table = Table(str(path), header, rows)
    for number, cells in rows:
        if len(cells) != len(header or rows[0][1]) or len(cells) < 2:
            raise InputError(
                f"{table.place(number)}: {len(cells)} column(s), where a word and its tag need "
                f"{max(2, len(header or rows[0][1]))}."
            )
    sentence_columns = _sentence_columns(table)
    numbered = header is None and table.width > 2 and not sentence_columns
    numbered = numbered and all(re.fullmatch(r"\d+([-.]\d+)?", cells[0]) for _, cells in rows)
    tag = _tag_column(table) if tag_column is None else table.find(tag_column, "tag_column")
    for number, cells in rows:
        if re.search(r"^\[.*,.*\]$|^(O|[BI]-\S+) +(O|[BI]-\S+)( |$)", cells[tag].strip()):
            raise InputError(
                f"{table.place(number)}: {cells[tag]!r:.40} is not one word's tag. Put a word on "
                "each line, or a sentence on each line of a .jsonl file."
            )
    first = int(numbered or sentence_columns == [0])
    word = next(i for i in (*table.guess(WORDS), first, 1, 0) if i != tag)
    word = word if word_column is None else table.find(word_column, "word_column")

    sentences: list[tuple[int, list[Any]]] = []
    previous, current = 0, ""
    for number, cells in rows:
        name = "".join(cells[index].strip() for index in sentence_columns) or current
        if not sentences or name != current or not breaks.isdisjoint(range(previous, number)):
            sentences.append((number, [[], []]))
        if not numbered or cells[0].isdigit():  # CoNLL-U's "1-2" repeats the words after it.
            sentences[-1][1][0].append(cells[word])
            sentences[-1][1][1].append(cells[tag])
        previous, current = number, name
    if len(sentences) == 1 and len(rows) > _LONGEST_SENTENCE:
        report(f"{path} is one sentence of {len(rows):,} words. Put blank lines between sentences.")
    return Table(str(path), None, sentences)


def _sentence_columns(table: Table) -> list[int]:
    """One by its name, or else a first column that stays the same for each sentence."""
    if table.header is not None:
        return [i for i, name in enumerate(table.header) if _SENTENCE.fullmatch(plain(name))][:1]
    runs = [name for name, _ in itertools.groupby(cells[0] for _, cells in table.rows)]
    is_id = table.width > 2 and len(set(runs)) == len(runs) <= 0.75 * len(table.rows)
    return [0] if is_id else []


def _rows(path: PathLike, encoding: str | None) -> tuple[_Rows, set[int]]:
    """The cells of each word's line, and the numbers of the blank lines."""
    lines = list(enumerate(read_all_lines(path, encoding), start=1))
    lines = lines[1:] if lines and SEPARATOR_LINE.fullmatch(lines[0][1]) else lines
    has_tabs = any("\t" in line.strip() for _, line in lines if not line.startswith("#"))
    separator = max(",;", key="".join(line for _, line in lines[:50]).count)

    def split(line: str) -> list[str]:
        if has_tabs:
            return line.rstrip(" \t").split("\t")
        if format_of(path) == ".csv":
            return next(csv.reader([line.replace("\r", " ")], delimiter=separator), [])
        return re.findall(r"[^ \t]+", line)

    rows = [(number, split(line)) for number, line in lines if not line.startswith("-DOCSTART-")]
    with_quotes = [cell for _, cells in rows for cell in cells if '"' in cell]
    if has_tabs and all(map(QUOTED_CELL.fullmatch, with_quotes)):
        rows = [(number, [*map(unquoted, cells)]) for number, cells in rows]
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
