"""Parallel text, from files, a table, a list or a data set."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from zoo.data.downloads import multi30k_files
from zoo.data.lines import read_all_lines, read_lines, require_rereadable
from zoo.data.tables import delimited, format_of
from zoo.data.tfds import tfds_records
from zoo.errors import InputError
from zoo.files import PathLike

Pair = tuple[str, str]

_HEADERS = {("source", "target"), ("src", "tgt"), ("src", "trg")}
# What a spreadsheet makes of a cell that has quotes in it. Any other quote is part of the text,
# unless every cell is quoted.
_QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)+"')
_ANY_QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)*"')
_ROWS_TO_LOOK_AT = 50
_TSV_ADVICE = "Replace any tab or line break inside a text with a space."
_CSV_ADVICE = "A text that holds the separator needs quotes around it."


class ParallelText:
    """Pairs of a source and a target text. They are streamed, and can be read many times.

    Making one reads it through once, so that any fault in it shows before training starts.

    Args:
        pairs: A list of (source, target), or a function that returns a fresh iterator of them.
        name: What messages call this corpus.

    >>> corpus = zoo.ParallelText([("one", "eins"), ("two", "zwei")])
    >>> len(corpus), next(iter(corpus))
    (2, ('one', 'eins'))
    """

    def __init__(
        self, pairs: Iterable[Pair] | Callable[[], Iterable[Pair]], name: str = "the corpus"
    ) -> None:
        self.name = name
        self._read = pairs if callable(pairs) else list(pairs).__iter__
        self._count, usable = 0, False
        for pair in self._read():
            self._count += 1
            is_row = hasattr(pair, "__getitem__") and not isinstance(pair, str | Mapping)
            if not is_row or [isinstance(text, str) for text in pair] != [True, True]:
                raise InputError(f"Pair {self._count} of {name} is not two strings: {pair!r}.")
            usable = usable or all(text.strip() for text in pair)
        if not usable:
            raise InputError(f"There is no pair with text on both sides in {name}.")

    def __iter__(self) -> Iterator[Pair]:
        return iter(self._read())

    def __len__(self) -> int:
        return self._count

    @classmethod
    def from_files(
        cls, source: PathLike, target: PathLike, encoding: str | None = None
    ) -> "ParallelText":
        """Two files, plain or gzip, in which line n of one translates line n of the other."""
        require_rereadable(source, target)
        return cls(lambda: _aligned(source, target, encoding), f"{source} and {target}")

    @classmethod
    def from_tsv(
        cls,
        path: PathLike,
        columns: Sequence[int | str] | None = None,
        encoding: str | None = None,
    ) -> "ParallelText":
        """A tab-separated file, plain or gzip, with one pair on each line; or a .csv file.

        Args:
            path: The file.
            columns: The source and the target column: numbers from 1, or names in the first row.
                Not needed for two columns, with no header or with "source" and "target".
            encoding: As in `read_lines`.
        """
        if columns is not None and not len(columns) == len(set(columns)) == 2:
            raise InputError(f"`columns` must name a source and a target, not {columns!r}.")
        require_rereadable(path)
        return cls(lambda: _tsv_pairs(path, columns, encoding), str(path))

    @classmethod
    def from_tfds(
        cls,
        name: str,
        source: str,
        target: str,
        split: str = "train",
        data_dir: PathLike | None = None,
    ) -> "ParallelText":
        """A tensorflow-datasets translation set; `source` and `target` are its language codes."""
        records = tfds_records(name, split, data_dir)
        features = list(next(records(), {source: "", target: ""}))
        for language in (source, target):
            if language not in features:
                raise InputError(f"{name} has no {language!r}. It has {features}.")
        return cls(lambda: ((row[source], row[target]) for row in records()), f"{name} ({split})")

    @classmethod
    def multi30k(
        cls, split: str = "train", source: str = "en", target: str = "de"
    ) -> "ParallelText":
        """Multi30k's captions in "en", "de" and "fr"; `split` is "train", "validation" or "test".

        The files come from the folder `$KERAS_ATTN_DATA/multi30k` if that variable is set, and
        otherwise from their publisher, into a cache.
        """
        paths = multi30k_files(split, source, target)
        return cls(lambda: _aligned(paths[0], paths[1], None), f"multi30k ({split})")


def _aligned(source: PathLike, target: PathLike, encoding: str | None) -> Iterator[Pair]:
    counts, stray_text = [0, 0], False
    for pair in itertools.zip_longest(read_lines(source, encoding), read_lines(target, encoding)):
        counts = [count + (line is not None) for count, line in zip(counts, pair, strict=True)]
        if None not in pair:
            yield pair
        else:  # Blank lines at the very end shift nothing.
            stray_text = stray_text or any(line and line.strip() for line in pair)
    for path, count in zip((source, target), counts, strict=True):
        if not count:
            raise InputError(f"{path} is empty.")
    if stray_text:
        raise InputError(
            f"{source} has {counts[0]:,} lines but {target} has {counts[1]:,}. "
            "Line n of one must translate line n of the other."
        )


def _tsv_pairs(
    path: PathLike, columns: Sequence[int | str] | None, encoding: str | None
) -> Iterator[Pair]:
    rows: Iterator[tuple[int, list[str]]]
    if is_csv := format_of(path) == ".csv":
        rows = iter(delimited(str(path), read_all_lines(path, encoding)))
    else:
        lines = enumerate(read_lines(path, encoding), start=1)
        rows = ((number, line.split("\t")) for number, line in lines if line.strip())
    start = list(itertools.islice(rows, _ROWS_TO_LOOK_AT))
    if not start:
        raise InputError(f"{path} is empty.")
    named = [{_name(c) for c in columns if isinstance(c, str)}] if columns else []
    headers = [*filter(None, named), *map(set, _HEADERS)]
    # What stands above a header is a title.
    found = (i for i, (_, row) in enumerate(start) if any(h <= {*map(_name, row)} for h in headers))
    (first_number, first), *rest = start[next(found, 0) :]
    rows = itertools.chain(rest, rows)
    all_quoted = all(_ANY_QUOTED_CELL.fullmatch(c) for _, row in rest or start for c in row)
    quoted = _ANY_QUOTED_CELL if all_quoted else _QUOTED_CELL
    (source, target), is_header = _find_columns(f"{path}, line {first_number}", first, columns)
    for number, cells in itertools.chain([] if is_header else [(first_number, first)], rows):
        if len(cells) != len(first):
            raise InputError(
                f"{path}, line {number}: {len(cells)} columns, but line {first_number} has "
                f"{len(first)}. {_CSV_ADVICE if is_csv else _TSV_ADVICE}"
            )
        pair = cells[source], cells[target]
        yield pair if is_csv else (_unquoted(pair[0], quoted), _unquoted(pair[1], quoted))


def _find_columns(
    place: str, first: list[str], columns: Sequence[int | str] | None
) -> tuple[list[int], bool]:
    """The indices of the source and the target, and whether the first row is a header."""
    names = [_name(cell) for cell in first]
    header = next((header for header in _HEADERS if set(header) <= set(names)), None)
    if columns is None and header is None and len(first) != 2:
        raise InputError(
            f"{place}: {len(first)} tab-separated column(s), not 2. Separate source and target "
            "with a tab, or choose among more columns, as in --columns 1,2."
        )
    indices = []
    for column in columns or header or (1, 2):
        if isinstance(column, str) and _name(column) in names:
            indices.append(names.index(_name(column)))
        elif not isinstance(column, str) and 1 <= column <= len(first):
            indices.append(column - 1)
        else:
            raise InputError(f"{place}: no column {column!r} among {first}. Numbers start at 1.")
    # Two codes such as "en" and "de" name the languages.
    codes = {first[index].strip() for index in indices}
    has_codes = len(codes) == 2 and all(re.fullmatch(r"[a-z]{2}|[A-Z]{2}", code) for code in codes)
    return indices, has_codes or header is not None or any(
        isinstance(c, str) for c in columns or ()
    )


def _name(cell: str) -> str:
    return cell.strip().strip('"').lower()


def _unquoted(cell: str, quoted: re.Pattern[str]) -> str:
    return cell[1:-1].replace('""', '"') if quoted.fullmatch(cell) else cell
