"""Batches for `fit`; those of text are length-sorted, and streamed from token ids on disk."""

import array
import copy
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import keras
import numpy as np

EMPTY = -1  # What pads a batch, until a model puts its own value there.
_TWO_THREADS = ThreadPoolExecutor(2, "keras_attn")  # They start with their first batch.

T = TypeVar("T")
Example = Sequence[Sequence[int]]


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


def map_by_length(
    function: Callable[[list[T]], Sequence[Any]],
    items: Sequence[T],
    batch_size: int,
    length: Callable[[T], int],
) -> list[Any]:
    """Applies `function` to batches of similar length; the results are in the items' order."""
    order = sorted(range(len(items)), key=lambda index: -length(items[index]))
    batches = list(chunks((items[index] for index in order), batch_size))
    if len(batches) > 1 and _is_tensorflow_on_a_cpu():
        # One batch leaves cores waiting, in its small operations and with its last few rows.
        found = list(_TWO_THREADS.map(function, batches))
    else:
        found = list(map(function, batches))
    results = dict(zip(order, itertools.chain.from_iterable(found), strict=True))
    return [results[index] for index in range(len(items))]


def _is_tensorflow_on_a_cpu() -> bool:
    if keras.backend.backend() != "tensorflow":
        return False
    import tensorflow as tf

    return all(device.device_type == "CPU" for device in tf.config.list_logical_devices())


class TokenStore:
    """Examples, each a few sequences of integers, in a temporary file. Only the index is in memory.

    Attributes:
        lengths: (examples, fields), the length of each sequence.
    """

    def __init__(self, examples: Iterable[Example], fields: int) -> None:
        lengths = array.array("i")
        with tempfile.TemporaryFile() as file:
            for example in examples:
                for ids in example:
                    lengths.append(len(ids))
                    file.write(array.array("i", ids))
            file.write(bytes(4))  # An empty file cannot be mapped.
            file.flush()
            self._ids = np.memmap(file, np.int32, "r")
        self.lengths = np.array(lengths, np.int32).reshape(-1, fields)
        self._ends = np.cumsum(self.lengths, dtype=np.int64).reshape(-1, fields)

    def __len__(self) -> int:
        return len(self.lengths)

    def padded(self, examples: np.ndarray, field: int, shape: tuple[int, int]) -> np.ndarray:
        result = np.full(shape, EMPTY, np.int32)
        spans = zip(self._ends[examples, field], self.lengths[examples, field], strict=True)
        for row, (end, length) in zip(result, spans, strict=False):
            row[:length] = self._ids[end - length : end]
        return result


class Batches(keras.utils.PyDataset):
    """Batches that, with a seed, are arranged anew for each epoch."""

    def __init__(self, seed: int | None) -> None:
        super().__init__()
        self.seed, self._epoch, self._skipped, self._is_led = seed, -1, 0, False
        self.on_epoch_end()

    def __getitem__(self, index: int) -> Any:
        return self._finish(*self._batch(range(self._skipped, len(self))[index]))

    @property
    def num_batches(self) -> int:
        return len(self) - self._skipped

    def on_epoch_end(self) -> None:
        if not self._is_led:
            self._start(self._epoch + 1)

    def go_to(self, epoch: int, batch: int) -> None:
        """What is read next starts there. From now on, only this call changes the epoch."""
        self._is_led, self._skipped = True, batch
        self._start(epoch)

    def _start(self, epoch: int) -> None:
        self._epoch = epoch
        self._arrange(None if self.seed is None else np.random.default_rng(self._key()))

    def _chance(self, index: int) -> np.random.Generator:
        """Fresh for each batch and epoch, and the same after a restart."""
        return np.random.default_rng([*self._key(), index, 1])

    def for_fit(self) -> Any:
        """A `tf.data.Dataset` on TensorFlow. The other backends need no TensorFlow installed."""
        if keras.backend.backend() != "tensorflow":
            return self
        import tensorflow as tf

        def next_epoch() -> Iterator[Any]:
            # A copy, since an iterator that Keras has abandoned may still be reading ahead.
            self.on_epoch_end()
            return map(copy.copy(self)._batch, range(self._skipped, len(self)))

        specs = tf.nest.map_structure(
            lambda x: tf.TensorSpec(self._shape(x), x.dtype), self._batch(0)
        )
        dataset = tf.data.Dataset.from_generator(next_epoch, output_signature=specs)
        dataset = dataset.map(tf.autograph.experimental.do_not_convert(lambda *x: self._finish(*x)))
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(len(self))).prefetch(4)
        options = tf.data.Options()
        # Closing an iterator can wait for the tuner's thread, which sleeps for up to a minute.
        options.autotune.enabled = False
        return dataset.with_options(options)

    def _key(self) -> list[int]:
        return [] if self.seed is None else [self.seed, self._epoch]

    def _arrange(self, chance: np.random.Generator | None) -> None:
        raise NotImplementedError

    def _batch(self, index: int) -> Any:
        """A tuple of NumPy arrays, or of dicts of them."""
        raise NotImplementedError

    def _finish(self, *batch: Any) -> Any:
        """The last step, which on TensorFlow is part of the pipeline's graph."""
        return batch

    def _shape(self, example: np.ndarray) -> tuple[int | None, ...]:
        return (None,) * example.ndim


class TokenBatches(Batches):
    """Batches of similar length, whose rows times longest sequence stay within `batch_tokens`.

    Every example comes once an epoch. With a seed, both the company that it keeps and the order of
    the batches change each epoch; their number does not.

    Args:
        store: The examples.
        assemble: Makes what `fit` takes from a random generator, which is fresh for each batch
            and epoch, and from one array for each field, padded with `EMPTY`.
        batch_size: The most rows in a batch.
        fixed_shapes: Round up to a few shapes, for XLA, with rows of padding where needed.
        devices: A fixed shape's rows are a multiple of this.
        max_width: Rounding goes no higher.
    """

    def __init__(
        self,
        store: TokenStore,
        assemble: Callable[..., Any],
        *,
        batch_tokens: int,
        batch_size: int | None,
        seed: int | None,
        fixed_shapes: bool,
        devices: int = 1,
        max_width: int | None = None,
    ) -> None:
        self._store, self._assemble = store, assemble
        self._batch_tokens, self._fixed_shapes = batch_tokens, fixed_shapes
        self._batch_size, self._devices = batch_size or batch_tokens, devices
        longest = store.lengths.max(axis=1)
        self._widths = np.clip(_bucket(longest), 1, max_width) if fixed_shapes else longest
        self._bounds = self._cut(np.sort(self._widths))
        super().__init__(seed)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def _batch(self, index: int) -> Any:
        batch = self._batch_order[index]
        examples = self._order[self._bounds[batch] : self._bounds[batch + 1]]
        rows, widths = len(examples), self._store.lengths[examples].max(axis=0)
        if self._fixed_shapes:
            widths[:] = self._widths[examples[0]]
            rows = round_up(self._rows(widths[0]), self._devices)
        fields = [self._store.padded(examples, i, (rows, size)) for i, size in enumerate(widths)]
        return self._assemble(self._chance(index), *fields)

    def _arrange(self, chance: np.random.Generator | None) -> None:
        count, batches = len(self._store), len(self)
        ties, self._batch_order = np.arange(count), np.arange(batches)
        if chance is not None:
            ties, self._batch_order = chance.permutation(count), chance.permutation(batches)
        self._order = np.lexsort((ties, self._store.lengths[:, -1], self._widths))

    def _rows(self, width: int) -> int:
        return min(self._batch_size, max(1, self._batch_tokens // int(width)))

    def _cut(self, widths: np.ndarray) -> list[int]:
        """Where each batch starts among the sorted widths, and where the last one ends."""
        bounds = [0]
        while (start := bounds[-1]) < len(widths):
            ahead = widths[start : start + self._rows(widths[start])]
            fits = ahead * np.arange(1, len(ahead) + 1) <= self._batch_tokens
            if self._fixed_shapes:
                fits &= ahead == ahead[0]
            bounds.append(start + max(1, int(fits.sum())))
        return bounds


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _bucket(lengths: np.ndarray) -> np.ndarray:
    """Rounds up to 16, 24, 32, 48, 64, 96, ..."""
    power = 2 ** np.ceil(np.log2(np.maximum(lengths, 16))).astype(np.int32)
    return np.where(np.maximum(lengths, 16) <= power * 3 // 4, power * 3 // 4, power)
