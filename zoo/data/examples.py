"""What all sets of fine-tuning examples share: a file or a frame becomes a table of them."""

import copy
import inspect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

from zoo.data.cells import listed, refuse_table
from zoo.data.frames import as_columns, by_name, frame_tables
from zoo.data.lines import read_all_lines
from zoo.data.sheets import Sheet
from zoo.data.table_files import binary_tables
from zoo.data.tables import Likeness, Table, joined, naming, parse_table, table_of_records
from zoo.data.tfds import tfds_records
from zoo.errors import InputError
from zoo.files import PathLike

T = TypeVar("T")


class Examples(Generic[T]):
    """Examples in memory. Iterate over them to take a part and make another set from it."""

    _NAMES: ClassVar[frozenset[str]]  # The plain column names that mark a header.

    def __init__(self, examples: Iterable[T], name: str = "the examples") -> None:
        refuse_table(self, "examples", examples)
        items = listed("examples", examples)
        self.name, self._unit = name, "item"
        self._numbers: Sequence[int | str] = range(1, len(items) + 1)
        self._fill(items)

    def __iter__(self) -> Iterator[T]:
        return iter(self._examples)

    def __len__(self) -> int:
        return len(self._examples)

    @classmethod
    def from_file(
        cls,
        path: PathLike,
        *,
        encoding: str | None = None,
        sheet: Sheet | None = None,
        **columns: Any,
    ) -> Self:
        """Reads Parquet, .xlsx, or the text formats that the class names, plain or gzip.

        Args:
            path: The file.
            encoding: As in `read_lines`.
            sheet: Of a workbook with several tables: a name, or a number from 1.
            **columns: The class's options. A column is a name, or a number from 1.

        >>> zoo.LabelledTexts.from_file("reviews.csv", label_column="stars")  # doctest: +SKIP
        """
        if tables := binary_tables(path, cls._likeness(columns), encoding, sheet):
            return cls._from_table(joined(tables), **columns)
        return cls._from_lines(str(path), read_all_lines(path, encoding), **columns)

    @classmethod
    def from_frame(cls, frame: Any, **columns: Any) -> Self:
        """Reads a pandas DataFrame, a Hugging Face `Dataset` or a dict of columns.

        Args:
            frame: The table. A `ClassLabel` gives its names.
            **columns: As in `from_file`.

        >>> list(zoo.LabelledTexts.from_frame({"review": ["Superb."], "stars": [5.0]}))
        [('Superb.', '5')]
        """
        return cls._from_table(joined(frame_tables(frame)), **by_name(frame, columns))

    @classmethod
    def from_tfds(
        cls, name: str, split: str = "train", *, data_dir: PathLike | None = None, **columns: Any
    ) -> Self:
        """Reads a tensorflow-datasets set.

        Args:
            name: The data set's.
            split: Such as "train" or "test[:100]".
            data_dir: Where tensorflow-datasets keeps its files.
            **columns: The class's options. A column is the name of a feature.

        >>> zoo.LabelledTexts.from_tfds("imdb_reviews")  # doctest: +SKIP
        """
        records = enumerate(tfds_records(name, split, data_dir)(), start=1)
        return cls._from_table(table_of_records(f"{name} ({split})", records, "example"), **columns)

    @classmethod
    def _from_lines(cls, name: str, lines: list[str], /, **columns: Any) -> Self:
        return cls._from_table(parse_table(name, lines, cls._likeness(columns)), **columns)

    @classmethod
    def _likeness(cls, columns: dict[str, Any]) -> Likeness:
        return naming(cls._NAMES, (x for value in columns.values() for x in as_columns(value)))

    @classmethod
    def _from_table(cls, table: Table, /, **columns: Any) -> Self:
        self = cls.__new__(cls)
        offered = list(inspect.signature(self._pick).parameters)[1:]
        if unknown := sorted(columns.keys() - set(offered)):
            raise InputError(f"There is no option `{unknown[0]}`. There are {', '.join(offered)}.")
        self.name, self._unit = table.name, table.unit
        self._numbers = [table.row_name(number) for number, _ in table.rows]
        self._fill(self._pick(table, **columns))
        return self

    def _part(self, is_kept: Sequence[bool], name: str) -> Self:
        part = copy.copy(self)
        part.name, part._examples = name, list(itertools.compress(self._examples, is_kept))
        part._numbers = list(itertools.compress(self._numbers, is_kept))
        return part

    def _fill(self, examples: Iterable[Any]) -> None:
        self._examples = [self._checked(x, self._place(index)) for index, x in enumerate(examples)]
        if not self._examples:
            raise InputError(f"There are no examples in {self.name}.")

    def _place(self, index: int) -> str:
        return f"{self.name}, {self._unit} {self._numbers[index]}"

    def _pick(self, table: Table, *args: Any, **columns: Any) -> Iterable[Any]:
        """One unchecked example for each row."""
        raise NotImplementedError

    @staticmethod
    def _checked(example: Any, place: str) -> T:
        raise NotImplementedError
