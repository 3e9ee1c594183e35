"""What all sets of fine-tuning examples share: where they come from, and checks of cells."""

import inspect
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

from zoo.data.tables import Column, Table, plain, read_table, table_of_records
from zoo.data.tfds import tfds_records
from zoo.errors import InputError
from zoo.files import PathLike

T = TypeVar("T")

_SURROGATE = re.compile("[\ud800-\udfff]")


class Examples(Generic[T]):
    """Examples in memory. Iterate over them to take a part and make another set from it."""

    _NAMES: ClassVar[frozenset[str]]  # The plain column names that mark a header.

    def __init__(self, examples: Iterable[T], name: str = "the examples") -> None:
        self.name = name
        self._examples = [
            self._checked(example, f"{name}, item {number}")
            for number, example in enumerate(examples, start=1)
        ]
        if not self._examples:
            raise InputError(f"There are no examples in {name}.")
        self._unit = "item"
        self._numbers: Sequence[int] = range(1, len(self) + 1)

    def __iter__(self) -> Iterator[T]:
        return iter(self._examples)

    def __len__(self) -> int:
        return len(self._examples)

    @classmethod
    def from_file(cls, path: PathLike, *, encoding: str | None = None, **columns: Any) -> Self:
        """Reads CSV, TSV or JSON Lines, plain or gzip. Columns are names, or numbers from 1."""
        chosen = (column for value in columns.values() for column in as_columns(value))
        names = cls._NAMES | {plain(column) for column in chosen if isinstance(column, str)}
        return cls._from_table(read_table(path, encoding, names), **columns)

    @classmethod
    def from_tfds(
        cls, name: str, split: str = "train", *, data_dir: PathLike | None = None, **columns: Any
    ) -> Self:
        """Reads a tensorflow-datasets set. Columns are the names of its features."""
        records = list(enumerate(tfds_records(name, split, data_dir)(), start=1))
        return cls._from_table(table_of_records(f"{name} ({split})", records, "example"), **columns)

    @classmethod
    def _from_table(cls, table: Table, **columns: Any) -> Self:
        offered = list(inspect.signature(cls._pick).parameters)[1:]
        if unknown := sorted(columns.keys() - set(offered)):
            raise InputError(f"There is no option `{unknown[0]}`. There are {', '.join(offered)}.")
        rows = zip(table.rows, cls._pick(table, **columns), strict=True)
        self = cls([cls._checked(row, table.place(n)) for (n, _), row in rows], table.name)
        self._unit, self._numbers = table.unit, [number for number, _ in table.rows]
        return self

    def _place(self, index: int) -> str:
        return f"{self.name}, {self._unit} {self._numbers[index]}"

    @classmethod
    def _pick(cls, table: Table, *args: Any, **columns: Any) -> Iterable[Any]:
        """One unchecked example for each row."""
        raise NotImplementedError

    @classmethod
    def _checked(cls, example: Any, place: str) -> T:
        raise NotImplementedError


def as_columns(value: Any) -> list[Column]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def one_column(table: Table, given: Column | None, argument: str, names: Iterable[str]) -> int:
    """The column that was asked for, or else the only one with a usual name."""
    if given is not None:
        return table.find(given, argument)
    if len(found := table.guess(set(names))) != 1:
        raise InputError(f"Cannot tell which column to use; give `{argument}`. {table.describe()}")
    return found[0]


def parts(example: Any, place: str, names: Sequence[str]) -> Sequence[Any]:
    if not isinstance(example, list | tuple) or len(example) != len(names):
        raise InputError(f"{place}: expected ({', '.join(names)}), not {example!r:.80}.")
    return example


def text_of(value: Any, place: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{place}: expected a text, not {value!r:.60}.")
    if _SURROGATE.search(value):
        raise InputError(f"{place}: {value!r:.60} has half of an emoji's code. Remove or mend it.")
    return str(value)


def label_of(value: Any, place: str) -> str:
    if value is None or isinstance(value, list | tuple | dict) or not str(value).strip():
        raise InputError(f"{place}: expected one label, not {value!r}.")
    if value != value:  # A missing value from pandas.
        raise InputError(f"{place}: the label is missing.")
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def sorted_labels(labels: Sequence[str], place: Callable[[int], str]) -> list[str]:
    """The classes in order: numbers by value, names by the alphabet."""
    require_one_spelling(enumerate(labels), place)
    values = {label: as_number(label) for label in set(labels)}
    return sorted(values, key=lambda label: (values[label] is None, values[label] or 0, label))


def require_one_spelling(labels: Iterable[tuple[int, str]], place: Callable[[int], str]) -> None:
    """Among (index, label) pairs, case, spaces or the coding of an accent make no new class."""
    firsts: dict[str, int] = {}
    for index, label in labels:
        firsts.setdefault(label, index)
    seen: dict[Any, str] = {}
    for label, index in firsts.items():
        number, letters = as_number(label), unicodedata.normalize("NFC", label.casefold())
        other = seen.setdefault("".join(letters.split()) if number is None else number, label)
        if other != label:
            raise InputError(
                f"{place(index)}: there are now the labels {other!r} and {label!r}. Spell them one "
                "way."
            )


def as_number(label: str) -> float | None:
    """The value of "3", "3.5" or, with a decimal comma, "3,5"."""
    try:
        value = float(label.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None
    return value if abs(value) < float("inf") else None
