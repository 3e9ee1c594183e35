"""Plain text, for pretraining."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from zoo.data.cells import refuse_table, text_of
from zoo.data.copies import copied
from zoo.data.delimited import peek
from zoo.data.frames import by_name, frame_tables
from zoo.data.labelled import TEXTS
from zoo.data.lines import encoding_of, read_lines
from zoo.data.sheets import Sheet
from zoo.data.table_files import binary_tables
from zoo.data.tables import Column, Table, naming
from zoo.errors import InputError
from zoo.files import PathLike
from zoo.processors.grouping import chunks
from zoo.processors.texts import as_texts

Read = Callable[
    [], Iterable[Iterable[str]]
]  # A list of lines for each document; a text file's stream.


class Documents:
    """Plain text. It is streamed, and can be read many times.

    Args:
        texts: A list of documents.
        name: What messages call this corpus.

    >>> list(zoo.Documents(["One line.\\nAnother.", "More."]))
    ['One line.', 'Another.', '', 'More.', '']
    """

    def __init__(self, texts: Iterable[str], name: str = "the documents") -> None:
        refuse_table(self, "texts", texts)
        documents = as_texts("texts", texts)
        self._open(lambda: (text.split("\n") for text in documents), name)

    @classmethod
    def from_files(
        cls,
        *paths: PathLike,
        encoding: str | None = None,
        text_column: Column | None = None,
        sheet: Sheet | None = None,
    ) -> "Documents":
        """Text files, plain or gzip. A blank line, or the end of a file, ends a document.

        In Parquet and .xlsx, each cell of `text_column` is a document, as in `from_frame`.

        Args:
            paths: One file, or several.
            encoding: As in `read_lines`.
            text_column: A name, or a number from 1.
            sheet: Of a workbook with several tables: a name, or a number from 1.

        >>> zoo.Documents.from_files(["one.txt", "two.txt.gz"])  # doctest: +SKIP
        """
        readers = [_file_reader(path, encoding, text_column, sheet) for path in paths]
        documents = cls.__new__(cls)
        documents._open(lambda: (x for read in readers for x in read()), ", ".join(map(str, paths)))
        return documents

    @classmethod
    def from_frame(cls, frame: Any, text_column: Column | None = None) -> "Documents":
        """A document from each row of a `frame`: pandas's, a Hugging Face `Dataset` or a dict.

        `text_column` is a name or a number from 1, and is not needed for a usual name or a single
        column. The text is copied to a temporary file.

        >>> list(zoo.Documents.from_frame({"id": [1, 2], "text": ["One.", "Two."]}))
        ['One.', '', 'Two.', '']
        """
        (first,), tables = peek(frame_tables(frame), 1)
        documents = cls.__new__(cls)
        documents._open(
            copied(_lines(tables, **by_name(frame, {"column": text_column}))), first.name
        )
        return documents

    def __iter__(self) -> Iterator[str]:
        """The lines, with a blank one after each document."""
        for lines in self._read():
            yield from itertools.chain(lines, [""])

    def texts(self) -> Iterator[str]:
        """Each document as one string. An item of a list, or a cell, keeps its blank lines.

        From a text file, one of over 1,000 lines comes in parts, to bound memory.

        >>> list(zoo.Documents(["A dog runs."]).texts())
        ['A dog runs.']
        """
        for lines in self._read():
            if isinstance(lines, list):
                yield from filter(str.strip, ["\n".join(lines)])
                continue
            for has_text, some in itertools.groupby(lines, lambda line: bool(line.strip())):
                yield from map("\n".join, chunks(some, 1000)) if has_text else ()

    def _part(self, is_kept: Sequence[bool], name: str) -> "Documents":
        """`is_kept` has an entry for each line."""

        def read() -> Iterator[Iterable[str]]:
            flags = iter(is_kept)
            for lines in self._read():
                kept = itertools.compress(lines, flags)
                yield [*kept] if isinstance(lines, list) else kept
                next(flags)  # That of the blank line after it.

        part = Documents.__new__(Documents)
        part._open(read, name)
        return part

    def _open(self, read: Read, name: str) -> None:
        self._read, self.name = read, name
        if not sum(bool(line.strip()) for line in self):  # To the end, so that faults show now.
            raise InputError(f"There is no text in {name}.")


def _file_reader(
    path: PathLike, encoding: str | None, column: Column | None, sheet: Sheet | None
) -> Read:
    if tables := binary_tables(path, naming(TEXTS, [column]), encoding, sheet):
        return copied(_lines(tables, column))
    if column is not None:
        raise InputError(f"`text_column` does not apply to {path}, which is read as plain text.")
    settled = encoding_of(path, encoding)
    return lambda: [read_lines(path, settled)]


def _lines(tables: Iterator[Table], column: Column | None) -> Iterator[list[str]]:
    (first,), tables = peek(tables, 1)
    is_alone = column is None and len(first.in_use()) == 1
    index = first.in_use()[0] if is_alone else first.find(column, "text_column", TEXTS)
    for table in tables:
        for number, cells in table.rows:
            yield text_of(cells[index], table.place(number)).split("\n")
