"""Parallel text, from files, a table, a list or a data set."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from zoo.data.cells import MISSING, is_list, listed, refuse_table, text_of
from zoo.data.copies import copied
from zoo.data.delimited import Row, delimited, format_of, of_width, peek, tab_separated, unquoted
from zoo.data.downloads import multi30k_files
from zoo.data.frames import by_name, frame_tables
from zoo.data.lines import encoding_of, read_all_lines, read_lines
from zoo.data.pair_columns import header_likeness, languages_of, pair_columns
from zoo.data.sheets import Sheet
from zoo.data.table_files import binary_tables
from zoo.data.tables import JSON_FORMATS, Column, Table, parse_table, split_off_header
from zoo.data.tfds import tfds_pairs
from zoo.errors import InputError
from zoo.files import PathLike

Pair = tuple[str, str]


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
        refuse_table(self, "pairs", pairs)
        self.name = name
        self._read = pairs if callable(pairs) else listed("pairs", pairs).__iter__
        self._count, usable = 0, False
        for pair in self._read():
            self._count += 1
            if not is_list(pair) or [isinstance(text, str) for text in pair] != [True, True]:
                raise InputError(f"Pair {self._count} of {name} is not two strings: {pair!r}.")
            usable = usable or all(text.strip() for text in pair)
        if not usable:
            raise InputError(f"There is no pair with text on both sides in {name}.")

    def __iter__(self) -> Iterator[Pair]:
        return ((source, target) for source, target in self._read())

    def __len__(self) -> int:
        return self._count

    def _part(self, is_kept: Sequence[bool], name: str) -> "ParallelText":
        return ParallelText(lambda: itertools.compress(self, is_kept), name)

    @classmethod
    def from_files(
        cls, source: PathLike, target: PathLike, encoding: str | None = None
    ) -> "ParallelText":
        """Two files, plain or gzip, in which line n of one translates line n of the other.

        Args:
            source, target: The files.
            encoding: As in `read_lines`.

        >>> zoo.ParallelText.from_files("train.en", "train.de")  # doctest: +SKIP
        """
        encodings = [encoding_of(path, encoding) for path in (source, target)]
        return cls(lambda: _aligned((source, target), encodings), f"{source} and {target}")

    @classmethod
    def from_tsv(
        cls,
        path: PathLike,
        columns: Sequence[Column] | None = None,
        encoding: str | None = None,
        sheet: Sheet | None = None,
    ) -> "ParallelText":
        """A table with one pair in each row: TSV, a .csv or .jsonl file, Parquet or .xlsx.

        A TSV is streamed, so its texts can hold no tab or line break. The first row is a header if
        it names two roles (source and target, input and output, article and summary, ...) or two
        languages (en, yor_Latn, text_de, Swahili, Deutsch). Of two languages the first is the
        source. A column of ids is left out.

        Args:
            path: The file.
            columns: The source and the target column: numbers from 1, or names in the first row.
                Not needed for two columns, or where a header names source and target, or two
                languages.
            encoding: As in `read_lines`.
            sheet: Of a workbook with several tables: a name, or a number from 1.

        >>> zoo.ParallelText.from_tsv("pairs.csv", columns=["en", "de"])  # doctest: +SKIP
        """
        chosen = _two(columns)

        def likeness(cells: list[str], rows: list[Row]) -> int:
            return header_likeness(cells, chosen)

        tables = binary_tables(path, likeness, encoding, sheet)
        if tables is None and format_of(path) in JSON_FORMATS:
            tables = iter([parse_table(str(path), read_all_lines(path, encoding), likeness)])
        if tables is not None:
            return cls(copied(_pairs_of(tables, chosen)), str(path))
        encoding, passes = encoding_of(path, encoding), itertools.count()
        return cls(lambda: _table_pairs(str(path), chosen, encoding, next(passes) > 0), str(path))

    @classmethod
    def from_frame(cls, frame: Any, columns: Sequence[Column] | None = None) -> "ParallelText":
        """A pandas DataFrame, a Hugging Face `Dataset` or a dict of columns.

        The pairs are copied to a temporary file.

        Args:
            frame: The table.
            columns: As in `from_tsv`; or two languages, for a column of `translation` dicts.

        >>> frame = {"translation": [{"de": "eins", "en": "one"}]}
        >>> list(zoo.ParallelText.from_frame(frame, ["en", "de"]))
        [('one', 'eins')]
        """
        (first,), tables = peek(frame_tables(frame), 1)
        chosen = by_name(frame, {"columns": _two(columns)})["columns"]
        return cls(copied(_pairs_of(tables, chosen)), first.name)

    @classmethod
    def from_tfds(
        cls,
        name: str,
        source: str,
        target: str,
        split: str = "train",
        data_dir: PathLike | None = None,
    ) -> "ParallelText":
        """A tensorflow-datasets translation set; `source` and `target` are its language codes.

        Args:
            name: The data set's.
            split: Such as "train" or "test[:100]".
            data_dir: Where tensorflow-datasets keeps its files.

        >>> zoo.ParallelText.from_tfds("wmt14_translate/de-en", "en", "de")  # doctest: +SKIP
        """
        return cls(tfds_pairs(name, split, data_dir, source, target), f"{name} ({split})")

    @classmethod
    def wmt14(cls, split: str = "train", source: str = "en", target: str = "de") -> "ParallelText":
        """WMT14 between "en" and "cs", "de", "fr", "hi" or "ru", through tensorflow-datasets.

        `split` is "train", "validation" or "test". The first use downloads it into
        `$TFDS_DATA_DIR`, by default ~/tensorflow_datasets.

        `source` and `target` are the two languages.

        >>> zoo.ParallelText.wmt14("test", "en", "fr")  # doctest: +SKIP
        """
        others = {source, target} - {"en"}
        if len(others) != 1 or source == target or not others <= {"cs", "de", "fr", "hi", "ru"}:
            raise InputError(
                f"WMT14 pairs en with cs, de, fr, hi or ru; not {source} with {target}."
            )
        return cls.from_tfds(f"wmt14_translate/{others.pop()}-en", source, target, split)

    @classmethod
    def multi30k(
        cls, split: str = "train", source: str = "en", target: str = "de"
    ) -> "ParallelText":
        """Multi30k's captions in "en", "de" and "fr"; `split` is "train", "validation" or "test".

        The files come from the folder `$KERAS_ATTN_DATA/multi30k` if that variable is set, and
        otherwise from their publisher, into a cache.

        `source` and `target` are the two languages. The files are checked against SHA-256 sums.

        >>> len(zoo.ParallelText.multi30k("test", "en", "fr"))  # doctest: +SKIP
        1000
        """
        paths = multi30k_files(split, source, target)
        return cls(lambda: _aligned(paths, ["utf-8"] * 2), f"multi30k ({split})")


def _two(columns: Sequence[Column] | None) -> list[Column]:
    chosen = [] if columns is None else listed("columns", columns)
    if columns is not None and not len(chosen) == len(set(chosen)) == 2:
        raise InputError(f"`columns` must name a source and a target, not {columns!r}.")
    return chosen


def _pairs_of(tables: Iterator[Table], columns: list[Column]) -> Iterator[Pair]:
    (first,), tables = peek(tables, 1)
    languages = languages_of(first, columns)
    sides = first.named({"translation"}) if languages else pair_columns(first, columns)
    for table in tables:
        for number, row in table.rows:
            cells, place = [row[index] for index in sides], table.place(number)
            if languages:
                texts = cells[0] if isinstance(cells[0], Mapping) else {}
                cells = [MISSING if texts.get(key) is None else texts[key] for key in languages]
            yield text_of(cells[0], place), text_of(cells[1], place)


def _aligned(paths: Sequence[PathLike], encodings: Sequence[str]) -> Iterator[Pair]:
    counts, stray_text = [0, 0], False
    for pair in itertools.zip_longest(*map(read_lines, paths, encodings)):
        counts = [count + (line is not None) for count, line in zip(counts, pair, strict=True)]
        if None not in pair:
            yield pair[0], pair[1]
        else:  # Blank lines at the very end shift nothing.
            stray_text = stray_text or any(line and line.strip() for line in pair)
    if 0 in counts:
        raise InputError(f"{paths[counts.index(0)]} is empty.")
    if stray_text:
        raise InputError(
            f"{paths[0]} has {counts[0]:,} lines but {paths[1]} has {counts[1]:,}. "
            "Line n of one must translate line n of the other."
        )


def _table_pairs(path: str, columns: list[Column], encoding: str, quiet: bool) -> Iterator[Pair]:
    rows: Iterable[Row]
    if format_of(path) == ".csv":
        rows = delimited(path, read_all_lines(path, encoding))
    else:
        rows = unquoted(tab_separated(read_lines(path, encoding)))
    header, rows = split_off_header(path, rows, lambda x: header_likeness(x, columns), quiet)
    start, rows = peek(rows)
    if not start:
        raise InputError(f"{path} is empty.")
    width = len(header or start[0][1])
    source, target = pair_columns(Table(path, header, [*of_width(path, start, width)]), columns)
    return ((cells[source], cells[target]) for _, cells in of_width(path, rows, width))
