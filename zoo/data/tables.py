"""Rows with named or numbered columns, from CSV, TSV and JSON Lines."""

import contextlib
import csv
import dataclasses
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from zoo.data.lines import MAX_LINE_LENGTH, read_all_lines
from zoo.errors import InputError, report
from zoo.files import PathLike

Column = int | str
Row = tuple[int, list[Any]]
_Rows = list[Row]

SEPARATOR_LINE = re.compile(r'"?sep=(.)"?')  # As Excel writes it.
QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)+"')  # What a spreadsheet makes of a cell with quotes.
ROWS_TO_LOOK_AT = 50
_LONGEST_TITLE = 3  # In rows that are as full as the data's.


@dataclasses.dataclass
class Table:
    """Rows of equal width, each with the number of its line."""

    name: str
    header: list[str] | None
    rows: _Rows
    unit: str = "line"

    def __post_init__(self) -> None:
        if not self.rows:
            raise InputError(f"{self.name} has no rows.")
        self.width = len(self.rows[0][1])

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"

    def find(self, column: Column, argument: str) -> int:
        """The index of a column given by its name, or by its number from 1."""
        names = [plain(name) for name in self.header or ()]
        if isinstance(column, str) and names.count(plain(column)) == 1:
            return names.index(plain(column))
        if not isinstance(column, str) and 1 <= column <= self.width:
            return column - 1
        raise InputError(f"`{argument}`: there is no single column {column!r}. {self.describe()}")

    def guess(self, names: Collection[str]) -> list[int]:
        return [index for index, name in enumerate(self.header or ()) if plain(name) in names]

    def describe(self) -> str:
        if self.header:
            return f"The columns of {self.name} are {', '.join(map(repr, self.header))}."
        number, cells = self.rows[0]
        return f"{self.place(number)} has columns 1 to {self.width}: {cells!r:.100}."


def plain(name: str) -> str:
    """A column's name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


def format_of(path: PathLike) -> str:
    """The file's extension, without any ".gz"."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


def read_table(path: PathLike, encoding: str | None, names: Collection[str]) -> Table:
    """Reads a table. A header is a row with one of the plain `names`; rows above it are a title."""
    lines = read_all_lines(path, encoding)
    first = next((line.lstrip() for line in lines if line.strip()), None)
    if first is None:
        raise InputError(f"{path} is empty.")
    if format_of(path) in (".json", ".jsonl", ".ndjson") or first.startswith('{"'):
        return _json_table(str(path), lines)

    rows = delimited(str(path), lines)
    width = _usual_width(rows)

    def likeness(cells: list[str]) -> int:
        return known_names(cells, rows, names) if len(cells) == width else 0

    header, body = split_off_header(str(path), rows, likeness)
    rows = list(body)
    for number, cells in rows:
        if not fits(cells, width):
            raise InputError(
                f"{path}, line {number}: {len(cells)} column(s), where the others have {width}. "
                "A text that holds the separator needs quotes around it."
            )
    return Table(str(path), header, [(number, cells[:width]) for number, cells in rows])


def split_off_header(
    name: str, rows: Iterable[Row], likeness: Callable[[list[str]], int], quiet: bool = False
) -> tuple[list[str] | None, Iterator[Row]]:
    """The first row that is like a header, and the rows after it without its repeats.

    What stands above it is a title. If that looks like data, it takes a likeness of 2 to drop it.
    """
    rest = iter(rows)
    start = list(itertools.islice(rest, ROWS_TO_LOOK_AT))
    width, at = _usual_width(start), None
    above: list[int] = []
    for index, (number, cells) in enumerate(start):
        is_full = sum(bool(cell.strip()) for cell in cells) >= min(2, width)
        if is_full and likeness(cells) > bool(above):
            at = index
        if is_full and len(cells) == width:
            above.append(number)
        if at is not None or len(above) > _LONGEST_TITLE:
            break
    if at is None:
        return None, itertools.chain(start, rest)
    if above[:1] not in ([], [start[at][0]]) and not quiet:
        report(f"{name}: the lines above the header on line {start[at][0]} are taken for a title.")

    def cleaned(cells: list[str]) -> list[str]:
        return [cell.strip().lstrip("\ufeff") for cell in cells]

    header, body = cleaned(start[at][1]), itertools.chain(start[at + 1 :], rest)
    return header, (row for row in body if cleaned(row[1]) != header)


def known_names(cells: list[str], rows: _Rows, names: Collection[str]) -> int:
    """One usual name is chance, as in the label "comment", if a cell of its row comes again."""
    others = [row for _, row in rows[:1000] if [*map(plain, row)] != [*map(plain, cells)]]
    recurs = any(a == b != "" for row in others for a, b in zip(cells, row, strict=False))
    return sum(plain(cell) in names for cell in cells) - recurs


def table_of_records(name: str, records: Sequence[tuple[int, Any]], unit: str) -> Table:
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{name}, {unit} {number}: expected an object, not {record!r:.60}.")
    header = list(dict.fromkeys(key for _, record in records for key in record))
    rows = [(number, [record.get(key) for key in header]) for number, record in records]
    return Table(name, header, rows, unit)


def parse_json(text: str, name: str, line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"{name}, line {line + error.lineno - 1}"
        raise InputError(
            f"{place}: not valid JSON ({error.msg}). Is it cut off? A table is a list of objects, "
            "or one object on each line."
        ) from None


def _json_table(name: str, lines: list[str]) -> Table:
    if (text := "\n".join(lines)).lstrip().startswith("["):
        return table_of_records(name, list(enumerate(parse_json(text, name), start=1)), "item")
    numbered = ((number, line) for number, line in enumerate(lines, start=1) if line.strip())
    return table_of_records(name, [(n, parse_json(line, name, n)) for n, line in numbered], "line")


def delimited(name: str, lines: list[str]) -> _Rows:
    """Splits by the separator that gives the first rows the most even width above 1."""
    if lines and (declared := SEPARATOR_LINE.fullmatch(lines[0])):
        return list(_split(name, ["", *lines[1:]], declared[1]))

    def evenness(separator: str) -> int:
        rows = list(itertools.islice(_split(name, lines, separator, False), ROWS_TO_LOOK_AT))
        width = _usual_width(rows)
        return sum(len(cells) == width for _, cells in rows) if width > 1 else 0

    separator = "\t" if format_of(name) == ".tsv" and evenness("\t") else max("\t;,|", key=evenness)
    if separator != "\t":
        return list(_split(name, lines, separator))
    # In TSV a quote is usually just a quote. Only a spreadsheet's export reads back as written.
    bare = [(n, line.split("\t")) for n, line in enumerate(lines, start=1) if line.strip()]
    with contextlib.suppress(InputError):
        quoted = list(_split(name, lines, "\t"))
        if len({len(cells) for _, cells in quoted}) <= len({len(cells) for _, cells in bare}):
            return quoted if _quotes_are_syntax(bare, quoted) else bare
    return bare


def _quotes_are_syntax(bare: _Rows, quoted: _Rows) -> bool:
    """A program that quotes cells does so for every cell that has a quote in it."""
    with_quotes = [cell for _, cells in bare for cell in cells if '"' in cell]
    if [len(cells) for _, cells in bare] != [len(cells) for _, cells in quoted]:
        # Only a tab or a line break inside quotes leaves lines that do not fit without them.
        width = _usual_width(quoted)
        misfits = [sum(not fits(cells, width) for _, cells in rows) for rows in (bare, quoted)]
        return misfits[0] > misfits[1]
    all_quoted = all(cell.startswith('"') for cell in with_quotes)
    every_row = all(any(cell.startswith('"') for cell in cells) for _, cells in bare[1:])
    return all_quoted and (every_row or any('""' in cell for cell in with_quotes))


def _split(
    name: str, lines: list[str], separator: str, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    reader = csv.reader(
        (line.replace("\r", " ") + "\n" for line in lines),
        delimiter=separator,
        skipinitialspace=separator != "\t",
        strict=strict,
    )
    number = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(
                f"{name}, line {number}: its quotes do not pair up ({error}). Inside a quoted "
                'text, write a quote as "".'
            ) from None


def unquoted(cell: str, quoted: re.Pattern[str] = QUOTED_CELL) -> str:
    return cell[1:-1].replace('""', '"') if quoted.fullmatch(cell) else cell


def fits(cells: list[str], width: int) -> bool:
    return len(cells) >= width and not any(cell.strip() for cell in cells[width:])


def _usual_width(rows: _Rows) -> int:
    widths = Counter(len(cells) for _, cells in rows[:ROWS_TO_LOOK_AT])
    return max(widths, key=lambda width: (widths[width], width), default=0)
