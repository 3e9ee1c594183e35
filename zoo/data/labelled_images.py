"""Images with a class each: from class folders, arrays or tensorflow-datasets."""

import array
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from zoo.data.batching import chunks
from zoo.data.examples import label_of, parts, sorted_labels
from zoo.data.images import as_images, read_image
from zoo.data.tfds import tfds_images
from zoo.errors import InputError, report
from zoo.files import PathLike

_HIDDEN = (".", "__MACOSX")
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


class LabelledImages:
    """(image, label), where an image is a path, a Pillow image or an array.

    Making one reads every image once, so that a broken one shows before training. Files are read
    again for each batch, and their pixels are never kept.

    Attributes:
        labels: The classes in order: that of `names` or of the data set, or else numbers by
            value and names by the alphabet.
        size: The images' (height, width), or None if they differ.
        channels: 1 if all are grey, or else 3.

    >>> data = zoo.LabelledImages.from_arrays(np.zeros((4, 8, 6), "uint8"), ["a", "b", "b", "a"])
    >>> len(data), data.labels, data.size, data.channels
    (4, ['a', 'b'], (8, 6), 1)
    """

    def __init__(self, examples: Iterable[tuple[Any, Any]], name: str = "the images") -> None:
        pairs = [
            parts(x, f"{name}, item {n}", ("image", "label")) for n, x in enumerate(examples, 1)
        ]
        self._open([image for image, _ in pairs], [label for _, label in pairs], name)

    def __len__(self) -> int:
        return len(self._images)

    def __iter__(self) -> Iterator[tuple[Any, str]]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> tuple[Any, str]:
        return self._images[index], self.targets[index]

    @classmethod
    def from_folder(cls, folder: PathLike) -> Self:
        """One subfolder for each class, with images at any depth. Other files are counted."""
        root = Path(folder)
        if not root.is_dir():
            raise InputError(f"{root} is not a folder.")
        examples, stray = [], []
        for path in _files(root):
            label, *below = path.relative_to(root).parts
            is_hidden = any(part.startswith(_HIDDEN) for part in (label, *below))
            if below and not is_hidden and is_image_name(path):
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
    def from_arrays(cls, images: Any, labels: Any, names: Sequence[str] | None = None) -> Self:
        """(count, height, width[, channels]) and (count,) labels; `names` names the numbers."""
        (items, is_one), targets = as_images("images", images), np.asarray(labels)
        if is_one:
            raise InputError("`images` must have shape (count, height, width[, channels]).")
        if targets.shape not in ((len(items),), (len(items), 1)):
            raise InputError(f"{len(items)} images need as many labels, not {targets.shape}.")
        found = targets.ravel().tolist()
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
        """A tensorflow-datasets set. Its encoded images are copied to a temporary file."""
        labels: list[Any] = []
        examples, names = tfds_images(name, split, data_dir)

        def contents() -> Iterator[bytes]:
            for content, label in examples:
                labels.append(label)
                yield content

        data = cls.__new__(cls)
        data._open(_Spool(contents()), labels, f"{name} ({split})")
        return data._ordered(names)

    def _ordered(self, names: Sequence[str] | None) -> Self:
        """Output n of a model is then the class that the data calls n."""
        if names is not None:
            self.labels = [label_of(name, "`names`") for name in names]
        return self

    def _open(self, images: Any, labels: Sequence[Any], name: str) -> None:
        if not labels:
            raise InputError(f"There are no examples in {name}.")
        self.name, self._images = name, images
        self.targets = [label_of(label, f"{name}, item {n}") for n, label in enumerate(labels, 1)]
        self.labels = sorted_labels(self.targets, lambda index: f"{name}, item {index + 1}")

        def look(index: int) -> tuple[tuple[int, int], str]:
            image = read_image(images[index], f"item {index + 1} of {name}")
            return (image.height, image.width), image.mode

        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            seen = {x for some in chunks(range(len(images)), 256) for x in pool.map(look, some)}
        sizes = {size for size, _ in seen}
        self.size = sizes.pop() if len(sizes) == 1 else None
        self.channels = 1 if {mode for _, mode in seen} == {"L"} else 3


def is_image_name(path: Path) -> bool:
    # Pillow knows more, such as .h5 and .mpg, that are not pictures; and HEIC with a plug-in.
    kind = Image.registered_extensions().get(path.suffix.lower(), "")
    return kind in ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000", "HEIF")


def _files(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder).resolve()  # A link to a folder above would never end.
        subfolders[:] = sorted(
            s for s in subfolders if not here.is_relative_to((here / s).resolve())
        )
        yield from (Path(folder, name) for name in sorted(names))


class _Spool:
    """Byte strings in a temporary file, by their index."""

    def __init__(self, contents: Iterable[bytes]) -> None:
        self._ends = array.array("q", [0])
        with tempfile.TemporaryFile() as file:
            for content in contents:
                self._ends.append(self._ends[-1] + file.write(content))
            file.write(b"\0")  # An empty file cannot be mapped.
            file.flush()
            self._bytes = np.memmap(file, np.uint8, "r")

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> bytes:
        index = range(len(self))[index]
        return self._bytes[self._ends[index] : self._ends[index + 1]].tobytes()
