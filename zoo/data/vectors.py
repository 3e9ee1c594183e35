"""Pretrained word vectors, for a `TokenEmbedding` to start from."""

import dataclasses
import numbers
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.data.vector_files import read_vectors
from zoo.errors import InputError, report
from zoo.files import PathLike
from zoo.processors.texts import as_texts

if TYPE_CHECKING:
    import keras_attn as ka


@dataclasses.dataclass(frozen=True, eq=False)
class WordVectors:
    """The rows of a file of word vectors that a vocabulary needs.

    Attributes:
        table: float32 (vocab_size, dim). A word that the file lacks has a row of zeros.
        found: Boolean (vocab_size,).
        missing: The words that the file lacks.
        coverage: The share of the words that it has. The empty word, for padding, does not count.

    >>> vectors = zoo.WordVectors.from_file("glove.txt", ["", "the", "dog"])  # doctest: +SKIP
    >>> embed = vectors.embedding(frozen=True, positions="sinusoidal")  # doctest: +SKIP
    """

    table: np.ndarray = dataclasses.field(repr=False)
    found: np.ndarray = dataclasses.field(repr=False)
    missing: list[str] = dataclasses.field(repr=False)
    coverage: float

    @classmethod
    def from_file(
        cls,
        path: PathLike,
        vocabulary: Iterable[str] | Mapping[str, int],
        *,
        ignore_case: bool = False,
        encoding: str | None = None,
    ) -> "WordVectors":
        """Streams a GloVe, word2vec (text or binary) or fastText .vec file, plain or gzip.

        Missing words are counted in a `DataWarning`. Of a repeated word, the first vector counts.

        Args:
            path: The file. Its format is told by its content.
            vocabulary: The words in the order of their ids, or a dict from word to id.
            ignore_case: A word that is missing takes the first that differs only in case.
            encoding: As in `read_lines`.

        >>> zoo.WordVectors.from_file("glove.6B.100d.txt", ["", "the", "dog"])  # doctest: +SKIP
        """
        words = _by_id(vocabulary)
        exact = set(words) - {""}
        folded = {word.casefold() for word in exact} if ignore_case else set()
        rows: dict[str, np.ndarray] = {}
        near: dict[str, np.ndarray] = {}

        def is_wanted(word: str) -> bool:
            is_near = ignore_case and word.casefold() in folded and word.casefold() not in near
            return is_near or (word in exact and word not in rows)

        for word, vector in read_vectors(path, is_wanted, encoding):
            rows.setdefault(word, vector)
            if ignore_case:
                near.setdefault(word.casefold(), vector)
        chosen = [rows.get(word, near.get(word.casefold())) for word in words]
        found = np.array([vector is not None for vector in chosen])
        if not found.any():
            raise InputError(f"{path} has none of the {len(exact):,} words, such as {words[-1]!r}.")
        zeros = np.zeros_like(chosen[found.argmax()])
        table = np.stack([zeros if vector is None else vector for vector in chosen])
        missing = [word for word, has in zip(words, found, strict=True) if word and not has]
        coverage = float(found.sum() / (found.sum() + len(missing)))
        if missing:
            report(
                f"{path} covers {coverage:.1%} of the words. It lacks {len(missing):,}, such as "
                f"{', '.join(map(repr, missing[:3]))}; in an embedding, those start at random."
            )
        return cls(table, found, missing, coverage)

    def embedding(self, frozen: bool = False, **arguments: Any) -> "ka.TokenEmbedding":
        """A built `TokenEmbedding` with these vectors, unscaled unless `scale=True`.

        Missing words get random vectors with the others' spread, and padding gets zeros.

        Args:
            frozen: The vectors are not trained. Learned positions still are.
            **arguments: Those of `TokenEmbedding`, but for its two sizes.

        >>> embed = vectors.embedding(frozen=True, positions="sinusoidal")  # doctest: +SKIP
        """
        import keras_attn as ka  # Reading the file needs no backend.

        layer = ka.TokenEmbedding(*self.table.shape, **{"scale": False, **arguments})
        layer.build((None, None))
        start, known = layer.table.numpy(), self.table[self.found]
        table = start * (known.std() / start.std())
        if layer.pad_id is not None:
            table[layer.pad_id] = 0
            if self.found[layer.pad_id]:
                report(
                    f"Id {layer.pad_id} is a word with a vector, but is masked as padding. Start "
                    'the vocabulary with "", or give another `pad_id`.'
                )
        table[self.found] = known
        layer.table.assign(table)
        layer.table.trainable = layer.trainable and not frozen
        return layer


def _by_id(vocabulary: Any) -> list[str]:
    """An id that no word has gets the empty word."""
    if not isinstance(vocabulary, Mapping):
        if isinstance(vocabulary, str):
            raise InputError("`vocabulary` must be a list of words, not one string.")
        words = as_texts("vocabulary", vocabulary)
    else:
        ids = list(vocabulary.values())
        are_ids = all(isinstance(index, numbers.Integral) and int(index) >= 0 for index in ids)
        if not are_ids or len(set(ids)) != len(ids):
            raise InputError("A `vocabulary` dict must give each word an id of its own, from 0.")
        by_id = dict(zip(ids, as_texts("vocabulary", list(vocabulary)), strict=True))
        words = [by_id.get(index, "") for index in range(max(ids, default=-1) + 1)]
    if not any(words):
        raise InputError("`vocabulary` has no words.")
    return words
