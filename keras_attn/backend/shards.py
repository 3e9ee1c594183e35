"""Which rows each replica of a `tf.distribute` strategy gets. Imported on TensorFlow alone."""

import random
import zlib
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_attn.backend.devices import Devices

_DIFFERENT = (
    "The workers read different {}, so examples would be lost or repeated. Give each the same "
    "data, shuffled with the same seed. If each has a shard of its own, pass a `tf.data.Dataset` "
    "whose `auto_shard_policy` is OFF."
)


class Shards(NamedTuple):
    """One batch, as the part of each of this worker's replicas."""

    structure: Any  # The batch's nest, with a `TensorSpec` for each tensor.
    tensors: list[list[tf.Tensor]]
    rows: list[tf.Tensor]  # A replica without any gets a stand-in, which must not count.


class WholeBatches:
    """Stands in for the strategy in Keras's loops, which then leave batches and logs alone."""

    def __init__(self, devices: Devices) -> None:
        self._devices = devices

    def __getattr__(self, name: str) -> Any:
        return getattr(self._devices.engine, name)

    def scope(self) -> Any:
        return self._devices.scope()

    def experimental_distribute_dataset(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        return dataset

    def run(self, function: Any, args: tuple[Any, ...]) -> Any:
        return function(*args)

    def reduce(self, operation: str, batch: Any, axis: None) -> Any:
        """Keras asks for this only to learn the shapes of a batch."""
        return self.experimental_local_results(batch)[0]


def prepared(devices: Devices, data: Any) -> tuple[Any, bool]:
    """Data on which all workers take as many steps, and whether it is this worker's own shard."""
    if devices.workers == 1:
        return data, False
    if not isinstance(data, tf.data.Dataset | tf.distribute.DistributedDataset):
        tf.random.set_seed(int(devices.total(random.getrandbits(24))))  # Keras shuffles by it.
        return data, False
    is_plain = isinstance(data, tf.data.Dataset)
    policy = data.options().experimental_distribute.auto_shard_policy if is_plain else None
    if policy == tf.data.experimental.AutoShardPolicy.OFF:
        # Keras must not know the length, or a worker with a shorter shard would leave early.
        return data.filter(tf.autograph.experimental.do_not_convert(lambda *_: True)), True
    length = data.cardinality() if is_plain else data.cardinality
    _require_same(devices, int(length), "numbers of batches")
    return data, False


def next_shards(devices: Devices, iterator: Any, is_own_shard: bool) -> Shards:
    """Raises StopIteration once no worker has any data left."""
    strategy, batch = devices.engine, next(iterator, None)
    if isinstance(iterator, tf.distribute.DistributedIterator):
        if batch is None:
            raise StopIteration
        parts = [_leaves(part) for part in strategy.experimental_local_results(batch)]
        structure = tf.nest.map_structure(
            lambda spec: tf.nest.flatten(spec, expand_composites=True)[0], iterator.element_spec
        )
        return _filled(structure, parts, max(parts, key=lambda part: len(part[0])))

    structure = getattr(iterator, "element_spec", None)
    if structure is None:
        batch = tf.nest.map_structure(lambda x: x if x is None else tf.convert_to_tensor(x), batch)
        structure = tf.nest.map_structure(
            lambda x: x if x is None else tf.TensorSpec.from_tensor(x), batch
        )
    leaves, local = _leaves(batch), devices.count // devices.workers
    if devices.workers > 1 and not is_own_shard:
        _require_same(devices, _checksum(leaves), "batches")
    if not (devices.total(bool(leaves)) if is_own_shard else leaves):
        raise StopIteration
    leaves = leaves or [
        tf.zeros([0, *(size or 1 for size in spec.shape[1:])], spec.dtype)
        for spec in _specs(structure)
    ]
    pieces, indices = (local, range(local)) if is_own_shard else (devices.count, _ids(strategy))
    borders = -(-np.arange(pieces + 1) * len(leaves[0]) // pieces)
    parts = [[x[borders[index] : borders[index + 1]] for x in leaves] for index in indices]
    return _filled(structure, parts, leaves)


def signature(shards: Shards, fixed_shapes: bool) -> list[Any]:
    """The specs of `tensors` and `rows`. Workers must trace alike, so they follow the data set."""
    specs = [
        tf.TensorSpec([None, *spec.shape[1:]], spec.dtype) for spec in _specs(shards.structure)
    ]
    exact = tf.nest.map_structure(tf.TensorSpec.from_tensor, [shards.tensors, shards.rows])
    return exact if fixed_shapes else [[specs] * len(shards.rows), exact[1]]


def as_batch(structure: Any, tensors: list[tf.Tensor]) -> Any:
    remaining = iter(tensors)
    return tf.nest.map_structure(
        lambda spec: next(remaining) if isinstance(spec, tf.TensorSpec) else None, structure
    )


def _filled(structure: Any, parts: list[list[tf.Tensor]], spare: list[tf.Tensor]) -> Shards:
    """A real row stands in where there is one, as zeros would skew a layer's moving averages."""
    rows = [len(part[0]) for part in parts]
    if not all(rows):
        spare = [x[:1] if len(x) else tf.zeros(np.maximum(x.shape, 1), x.dtype) for x in spare]
    tensors = [part if count else spare for part, count in zip(parts, rows, strict=True)]
    return Shards(structure, tensors, [tf.constant(count, tf.float32) for count in rows])


def _ids(strategy: Any) -> list[int]:
    ids = strategy.experimental_distribute_values_from_function(
        lambda replica: replica.replica_id_in_sync_group
    )
    return [int(index) for index in strategy.experimental_local_results(ids)]


def _leaves(batch: Any) -> list[tf.Tensor]:
    leaves = [x for x in tf.nest.flatten(batch) if x is not None]
    if not all(isinstance(x, tf.Tensor) for x in leaves):
        raise ValueError("Only dense tensors can be split over devices. Pad ragged ones first.")
    return leaves


def _specs(structure: Any) -> list[tf.TensorSpec]:
    return [spec for spec in tf.nest.flatten(structure) if isinstance(spec, tf.TensorSpec)]


def _checksum(leaves: list[tf.Tensor]) -> int:
    """Of the integers alone, if there are any: floats may be augmented at random."""
    exact = [x for x in leaves if not x.dtype.is_floating] or leaves[-1:]
    return sum(zlib.crc32(tf.io.serialize_tensor(x).numpy()) for x in exact)


def _require_same(devices: Devices, number: int, what: str) -> None:
    if devices.total(number) != number * devices.workers:
        raise ValueError(_DIFFERENT.format(what))
