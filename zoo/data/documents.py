"""Plain text, for pretraining."""

import itertools
from collections.abc import Callable, Iterable, Iterator

from zoo.data.lines import read_lines, require_rereadable
from zoo.errors import InputError
from zoo.files import PathLike
from zoo.texts import as_texts


class Documents:
    """Plain text. It is streamed, and can be read many times.

    Args:
        texts: A list of documents.
        name: What messages call this corpus.

    >>> list(zoo.Documents(["One line.\\nAnother.", "More."]))
    ['One line.', 'Another.', '', 'More.', '']
    """

    def __init__(self, texts: Iterable[str], name: str = "the documents") -> None:
        documents = as_texts("texts", texts)
        self._open(lambda: (text.split("\n") for text in documents), name)

    @classmethod
    def from_files(cls, *paths: PathLike, encoding: str | None = None) -> "Documents":
        """Text files, plain or gzip. A blank line, or the end of a file, ends a document."""
        require_rereadable(*paths)
        documents = cls.__new__(cls)
        name = ", ".join(map(str, paths))
        documents._open(lambda: (read_lines(path, encoding) for path in paths), name)
        return documents

    def __iter__(self) -> Iterator[str]:
        """The lines, with a blank one after each document."""
        for lines in self._read():
            yield from itertools.chain(lines, [""])

    def _open(self, read: Callable[[], Iterable[Iterable[str]]], name: str) -> None:
        self._read, self.name = read, name
        if not sum(bool(line.strip()) for line in self):  # To the end, so that faults show now.
            raise InputError(f"There is no text in {name}.")
