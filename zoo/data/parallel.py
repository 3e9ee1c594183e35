"""Parallel text, from files, a table, a list or a data set."""

import itertools
import locale
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from zoo.data import tables
from zoo.data.downloads import multi30k_files
from zoo.data.lines import read_all_lines, read_lines, require_rereadable
from zoo.data.tables import format_of, plain
from zoo.data.tfds import tfds_records
from zoo.errors import InputError
from zoo.files import PathLike

Pair = tuple[str, str]

_ROLES = [re.compile(f"({role})(text|sentence)?") for role in ("source|src", "target|tgt|trg")]
_LANGUAGES = {re.split("[_.@-]", alias)[0] for alias in locale.locale_alias} - {"c"} | {
    *("ay", "ba", "bm", "co", "fj", "gn", "jv", "kg", "la", "qu", "rn", "sg", "sn", "su", "tw"),
    *("ara", "ces", "deu", "fra", "ita", "jpn", "kor", "nld", "por", "rus", "spa", "zho"),
    *("hindi", "ukrainian", "vietnamese"),
}
_ANY_QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)*"')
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
                Not needed for two columns, or where a header names source and target, or two
                languages.
            encoding: As in `read_lines`.
        """
        if columns is not None and not len(columns) == len(set(columns)) == 2:
            raise InputError(f"`columns` must name a source and a target, not {columns!r}.")
        require_rereadable(path)
        passes = itertools.count()
        return cls(lambda: _tsv_pairs(path, columns, encoding, next(passes) > 0), str(path))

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
    path: PathLike, columns: Sequence[int | str] | None, encoding: str | None, quiet: bool
) -> Iterator[Pair]:
    rows: Iterator[tuple[int, list[str]]]
    if is_csv := format_of(path) == ".csv":
        rows = iter(tables.delimited(str(path), read_all_lines(path, encoding)))
    else:
        lines = enumerate(read_lines(path, encoding), start=1)
        rows = ((number, line.split("\t")) for number, line in lines if line.strip())
    given = {plain(column) for column in columns or () if isinstance(column, str)}

    def likeness(cells: list[str]) -> int:
        by_role, by_language = len(_by_role(cells)), len({*filter(_is_language, cells)}) >= 2
        return max(len(given & set(map(plain, cells))), by_role, by_language)

    header, rows = tables.split_off_header(str(path), rows, likeness, quiet)
    start = list(itertools.islice(rows, tables.ROWS_TO_LOOK_AT))
    if not start:
        raise InputError(f"{path} is empty.")
    # A quote around a cell without any is part of the text, unless every cell is quoted.
    all_quoted = all(_ANY_QUOTED_CELL.fullmatch(c) for _, row in start[1:] or start for c in row)
    quoted, first = _ANY_QUOTED_CELL if all_quoted else tables.QUOTED_CELL, header or start[0][1]
    source, target = _find_columns(f"{path}, line {start[0][0]}", header, len(first), columns)
    for number, cells in itertools.chain(start, rows):
        if not tables.fits(cells, len(first)):
            raise InputError(
                f"{path}, line {number}: {len(cells)} columns, but the first row has {len(first)}. "
                f"{_CSV_ADVICE if is_csv else _TSV_ADVICE}"
            )
        if not is_csv:
            cells = [tables.unquoted(cell, quoted) for cell in cells]
        yield cells[source], cells[target]


def _find_columns(
    place: str, header: list[str] | None, width: int, columns: Sequence[int | str] | None
) -> list[int]:
    """The indices of the source and the target."""
    names = [plain(cell) for cell in header or ()]
    if columns is None:
        languages = [index for index, cell in enumerate(header or ()) if _is_language(cell)]
        if found := _by_role(names) or (languages if len(languages) == 2 else []):
            return found
        if width != 2:
            raise InputError(
                f"{place}: {width} column(s), not 2. Separate source and target with a tab, or in "
                "a .csv file with a comma; or choose among more columns, as in --columns 1,2."
            )
    indices = []
    for column in columns or (1, 2):
        if isinstance(column, str) and plain(column) in names:
            indices.append(names.index(plain(column)))
        elif not isinstance(column, str) and 1 <= column <= width:
            indices.append(column - 1)
        else:
            among = header or f"the {width} without a header"
            raise InputError(f"{place}: no column {column!r} among {among}. Numbers start at 1.")
    return indices


def _by_role(cells: list[str]) -> list[int]:
    found = [[i for i, cell in enumerate(cells) if role.fullmatch(plain(cell))] for role in _ROLES]
    return [each[0] for each in found] if all(found) else []


def _is_language(cell: str) -> bool:
    """As in "de", "de-DE" or "German"."""
    found = re.fullmatch(r"([a-z]+)([-_][a-z]{2,4})?", cell.strip(' "').lower())
    return found is not None and found[1] in _LANGUAGES
