"""Images with a class each: from class folders, tables, arrays or tensorflow-datasets."""

import copy
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from zoo.data import cells, label_sets
from zoo.data.cells import label_of, listed, parts
from zoo.data.copies import on_disk
from zoo.data.delimited import peek
from zoo.data.frames import as_columns, by_name, frame_tables
from zoo.data.label_sets import Target, target_of
from zoo.data.labelled import LABELS, label_column_of
from zoo.data.lines import read_all_lines
from zoo.data.sheets import Sheet
from zoo.data.table_files import binary_tables
from zoo.data.tables import Column, Table, naming, parse_table
from zoo.data.tfds import tfds_images
from zoo.errors import InputError, report
from zoo.files import PathLike
from zoo.processors.grouping import chunks
from zoo.processors.images import as_images, read_image

# Pillow knows more, such as .h5 and .mpg, that are not pictures; and HEIC with a plug-in.
_FORMATS = {"JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000", "HEIF"}
_IMAGES = {"image", "img", "picture", "photo"}
_PATHS = {x + y for x in ("", "image", "img") for y in ("path", "file", "filename", "filepath")}
_HIDDEN = (".", "__MACOSX")
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


class LabelledImages:
    """(image, label), where an image is a path, a Pillow image or an array.

    For a multi-label head, an image has a list of labels.

    Making one reads every image once, so that a broken one shows before training. Files are read
    again for each batch, and their pixels are never kept.

    Args:
        examples: The images with their labels.
        name: What messages call this data.

    Attributes:
        labels: The classes in order: that of `names` or of the data set, or else numbers by
            value and names by the alphabet.
        multi_label: Whether the images have lists of labels.
        size: The images' (height, width), or None if they differ.
        channels: 1 if all are grey, or else 3.

    >>> data = zoo.LabelledImages.from_arrays(np.zeros((4, 8, 6), "uint8"), ["a", "b", "b", "a"])
    >>> len(data), data.labels, data.size, data.channels
    (4, ['a', 'b'], (8, 6), 1)
    """

    def __init__(self, examples: Iterable[tuple[Any, Any]], name: str = "the images") -> None:
        cells.refuse_table(self, "examples", examples)
        items = enumerate(listed("examples", examples), start=1)
        pairs = [parts(x, f"{name}, item {n}", ("image", "label")) for n, x in items]
        if not pairs:
            raise InputError(f"There are no examples in {name}.")
        self.name, self._images = name, [image for image, _ in pairs]
        self.targets = [target_of(x, f"{name}, item {n}") for n, (_, x) in enumerate(pairs, 1)]
        self.labels = label_sets.classes_of(self.targets, lambda at: f"{name}, item {at + 1}")
        self.multi_label = not all(isinstance(target, str) for target in self.targets)

        def look(index: int) -> tuple[tuple[int, int], str]:
            image = read_image(self._images[index], f"item {index + 1} of {name}")
            return (image.height, image.width), image.mode

        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            seen = {x for some in chunks(range(len(self)), 256) for x in pool.map(look, some)}
        sizes = {size for size, _ in seen}
        self.size = sizes.pop() if len(sizes) == 1 else None
        self.channels = 1 if {mode for _, mode in seen} == {"L"} else 3

    def __len__(self) -> int:
        return len(self._images)

    def __iter__(self) -> Iterator[tuple[Any, Target]]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> tuple[Any, Target]:
        return self._images[index], self.targets[index]

    @classmethod
    def from_folder(cls, folder: PathLike) -> Self:
        """A `folder` with a subfolder for each class, and images at any depth.

        Other files are skipped, and counted in a warning. Only the paths are kept in memory.

        >>> zoo.LabelledImages.from_folder("flowers/").labels  # doctest: +SKIP
        """
        root = Path(folder)
        if not root.is_dir():
            raise InputError(f"{root} is not a folder.")
        examples, stray, formats = [], [], Image.registered_extensions()
        for path in _files(root):
            label, *below = path.relative_to(root).parts
            is_hidden = any(part.startswith(_HIDDEN) for part in (label, *below))
            if below and not is_hidden and formats.get(path.suffix.lower()) in _FORMATS:
                examples.append((str(path), label))
            else:
                stray.append(path)
        if not examples:
            raise InputError(f"{root} needs a subfolder of images for each class, but has none.")
        classes = {label for _, label in examples}
        if len({label.casefold() for label in classes} & _SPLITS) > 1:
            raise InputError(f"{root} holds the splits {sorted(classes)}. Name one of them.")
        if stray:
            report(f"Skipped {len(stray):,} file(s) that are no class's image, first {stray[0]}.")
        folders = {x.name for x in root.iterdir() if x.is_dir() and not x.name.startswith(_HIDDEN)}
        if folders - classes:
            report(
                f"{sorted(folders - classes)} in {root} hold no images, so they are not classes."
            )
        return cls(examples, str(root))

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        image_column: Column | None = None,
        label_column: Column | Sequence[Column] | None = None,
        folder: PathLike = "",
        multi_label: bool = False,
    ) -> Self:
        """A pandas DataFrame, a Hugging Face `Dataset` or a dict of columns.

        Args:
            frame: Its images are paths, Pillow images, arrays or the bytes of files. Bytes are
                copied to a temporary file.
            image_column: A name, or a number from 1. Not needed for a usual name.
            label_column: The same; or several, which each hold 0 or 1.
            folder: Where relative paths start.
            multi_label: Cells such as "beach,sunset" hold several labels.

        >>> frame = {"image": np.zeros((2, 8, 6), "uint8"), "label": ["b", "a"]}
        >>> zoo.LabelledImages.from_frame(frame).labels
        ['a', 'b']
        """
        chosen = by_name(frame, {"image_column": image_column, "label_column": label_column})
        return cls._from_tables(frame_tables(frame), folder, multi_label, **chosen)

    @classmethod
    def from_file(
        cls,
        path: PathLike,
        *,
        image_column: Column | None = None,
        label_column: Column | Sequence[Column] | None = None,
        folder: PathLike | None = None,
        multi_label: bool = False,
        encoding: str | None = None,
        sheet: Sheet | None = None,
    ) -> Self:
        """A table of images and labels. Images that it holds as bytes go to a temporary file.

        Args:
            path: CSV, TSV, JSON Lines, Parquet or .xlsx.
            image_column, label_column: Names or numbers from 1, where the header is not plain.
            folder: Where relative paths start; by default the file's own.
            multi_label: Cells such as "cat,dog" hold several labels.
            encoding: As in `read_lines`.
            sheet: Of a workbook with several tables: a name, or a number from 1.

        >>> zoo.LabelledImages.from_file("photos.csv", image_column="file")  # doctest: +SKIP
        """
        likeness = naming(_IMAGES | _PATHS | LABELS, [image_column, *as_columns(label_column)])
        tables = binary_tables(path, likeness, encoding, sheet) or iter(
            [parse_table(str(path), read_all_lines(path, encoding), likeness)]
        )
        folder = Path(path).parent if folder is None else folder
        return cls._from_tables(tables, folder, multi_label, image_column, label_column)

    @classmethod
    def from_arrays(cls, images: Any, labels: Any, names: Sequence[str] | None = None) -> Self:
        """(count, height, width[, channels]) `images` and (count,) `labels` among `names`.

        Several labels to an image are lists, or a (count, labels) array of 0 and 1.

        >>> zoo.LabelledImages.from_arrays(np.zeros((2, 8, 8), "uint8"), [0, 1], ["a", "b"]).labels
        ['a', 'b']
        """
        items, is_one = as_images("images", images)
        if is_one:
            raise InputError("`images` must have shape (count, height, width[, channels]).")
        if np.iterable(labels) and any(cells.is_list(x) and len(x) != 1 for x in labels):
            sets = label_sets.from_marks(listed("labels", labels), names)
            return cls(cells.paired(items, sets, ("images", "labels")), "the arrays")._ordered(
                names
            )
        if (targets := np.asarray(labels)).shape not in ((len(items),), (len(items), 1)):
            raise InputError(f"{len(items)} images need as many labels, not {targets.shape}.")
        found, names = targets.ravel().tolist(), None if names is None else listed("names", names)
        if names is not None and not set(found) <= set(range(len(names))):
            raise InputError(
                f"With {len(names)} `names`, the labels must be 0 to {len(names) - 1}."
            )
        found = found if names is None else [names[int(index)] for index in found]
        return cls(zip(items, found, strict=True), "the arrays")._ordered(names)

    @classmethod
    def from_tfds(
        cls, name: str, split: str = "train", *, data_dir: PathLike | None = None
    ) -> Self:
        """A tensorflow-datasets set. Its encoded images are copied to a temporary file.

        Args:
            name: The data set's.
            split: Such as "train" or "test[:100]".
            data_dir: Where tensorflow-datasets keeps its files.

        >>> zoo.LabelledImages.from_tfds("cifar10")  # doctest: +SKIP
        """
        examples, names = tfds_images(name, split, data_dir)
        return cls(map(tuple, on_disk(examples)), f"{name} ({split})")._ordered(names)

    @classmethod
    def _from_tables(
        cls,
        tables: Iterator[Table],
        folder: PathLike,
        multi_label: bool,
        image_column: Column | None,
        label_column: Column | Sequence[Column] | None,
    ) -> Self:
        (first,), tables = peek(tables, 1)
        usual = _IMAGES if first.named(_IMAGES) else _PATHS
        image = first.find(image_column, "image_column", usual)
        marked = label_sets.label_columns(first, label_column)
        marked = marked or [label_column_of(first, None, [image])]
        if image in marked:
            raise InputError(f"The images and the labels need a column each. {first.describe()}")
        rows = on_disk(
            (_image_of(row[image], folder, table.place(n)), label, table.place(n))
            for table in tables
            for (n, row), label in zip(
                table.rows, label_sets.read_targets(table, marked, multi_label, None), strict=True
            )
        )
        targets = [target_of(label, place) for _, label, place in rows]
        if all(isinstance(target, str) for target in targets):
            cells.require_one_label_each([*map(str, targets)], lambda index: rows[index][2])
        data = cls(zip((row[0] for row in rows), targets, strict=True), first.name)
        return data._ordered(first.classes.get(marked[0]) if len(marked) == 1 else None)

    def _part(self, is_kept: Sequence[bool], name: str) -> Self:
        part = copy.copy(self)
        part.name, part._images = name, list(itertools.compress(self._images, is_kept))
        part.targets = list(itertools.compress(self.targets, is_kept))
        return part

    def _ordered(self, names: Sequence[str] | None) -> Self:
        """Output n of a model is then the class that the data calls n."""
        if names is not None:
            self.labels = [label_of(name, "`names`") for name in names]
        return self


def _image_of(cell: Any, folder: PathLike, place: str) -> Any:
    if isinstance(cell, Mapping):  # As Hugging Face stores an image.
        cell = cell.get("bytes") or cell.get("path") or cells.MISSING
    if isinstance(cell, cells.Unusable) or cells.is_blank(cell):
        problem = getattr(cell, "problem", "the cell is blank. Fill it in or remove the row.")
        raise InputError(f"{place}: expected an image, but {problem}")
    if isinstance(cell, str | os.PathLike):
        if not os.path.isfile(path := os.path.join(folder, cell)):
            raise InputError(f"{place}: there is no file {path}. Give the `folder` that holds it.")
        return path
    return _stacked(cell)


def _stacked(cell: Any) -> Any:
    """Arrow gives an array of pixels as nested lists, or as arrays of arrays."""
    if isinstance(cell, np.ndarray) and cell.dtype == object:
        return np.array([_stacked(each) for each in cell])
    return np.array(cell) if isinstance(cell, list) else cell


def _files(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder).resolve()  # A link to a folder above would never end.
        subfolders[:] = sorted(
            s for s in subfolders if not here.is_relative_to((here / s).resolve())
        )
        yield from (Path(folder, name) for name in sorted(names))
