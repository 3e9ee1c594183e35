"""The devices and workers that train a model together."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_attn.backend import NAME, engines, meshes

_WORDS_AT_ONCE = 1 << 22
_BACKENDS = {"tensorflow": "TensorFlow", "jax": "JAX", "torch": "PyTorch"}


class Devices:
    """A `tf.distribute` strategy, a `keras.distribution` on JAX or PyTorch, or one plain device.

    As a string, it names them: "8 GPUs (NVIDIA H100) of 2 workers, with JAX".

    Args:
        engine: The strategy or distribution. By default, the one whose scope is open.

    Attributes:
        count: The devices that share each batch, on all workers together.
        workers: The processes that they belong to.
        shard, shards: A batch's rows fall into `shards` equal parts; this worker feeds that one.
        is_chief: Whether this is the process that should write files.
        is_tpu: Whether the engine is a `TPUStrategy`.

    >>> devices = ka.Devices.find()
    >>> with devices.scope():
    ...     model = ka.TokenModel(keras.Sequential([keras.layers.Dense(1)]))
    ...     model.compile("adam", "mse")
    >>> model.devices.is_chief
    True
    """

    def __init__(self, engine: Any = None) -> None:
        self.engine = engine = engines.current() if engine is None else engine
        self.count, self.workers, self.is_chief, self.is_tpu = 1, 1, True, False
        self.shard, self.shards = 0, 1
        if engine is None:
            return
        if NAME == "tensorflow":
            import tensorflow as tf

            self.count = engine.num_replicas_in_sync
            self.workers = self.shards = self.count // len(engine.extended.worker_devices)
            self.is_tpu = isinstance(engine, tf.distribute.TPUStrategy)
            if self.workers > 1:
                self.is_chief = engine.extended.should_checkpoint
                self.shard = engines.replica_ids(engine)[0] * self.workers // self.count
            return
        self.count, self.workers = engine.num_model_replicas, engine.num_processes
        if NAME == "jax":
            import jax

            self.is_chief = jax.process_index() == 0
            self.shard, self.shards = meshes.own_part(engine)
        elif isinstance(engine, keras.distribution.DataParallel):
            self.shard, self.shards = engine.data_shard_id, engine.num_data_shards
            self.count, self.is_chief = self.workers, self.shard == 0  # A device to each process.
        else:
            raise ValueError("On PyTorch, use `DataParallel`. Sharded weights need JAX.")

    @classmethod
    def find(cls, tpu: str | None = None, shard_weights: bool = False) -> "Devices":
        """A TPU if one is named, or else the cluster in the environment, or else all local GPUs.

        Call it before anything makes a tensor. TensorFlow reads TF_CONFIG, and the others Keras's
        KERAS_DISTRIBUTION_* variables. PyTorch has a process for each GPU, as `torchrun` starts.

        Args:
            tpu: A name, an address or "local".
            shard_weights: On JAX, give each device only its share of the weights and of the
                optimizer's state, with `ShardedWeights`.

        >>> ka.Devices.find().workers
        1
        """
        return cls(engines.find(tpu, shard_weights))

    def __str__(self) -> str:
        kind, name = engines.hardware(self.engine)
        has_mesh = NAME == "jax" and self.engine is not None
        count = self.engine.device_mesh.devices.size if has_mesh else self.count
        text = f"{count} {kind}{'s' * (count > 1)}" + (f" ({name})" if name else "")
        text += f" of {self.workers} workers" * (self.workers > 1)
        is_sharded = isinstance(self.engine, keras.distribution.ModelParallel)
        return f"{text}, with {_BACKENDS[NAME]}" + " and sharded weights" * is_sharded

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Where to make and compile a model. It may be open already.

        >>> with ka.Devices.find().scope():
        ...     encoder = ka.Encoder(1, 2, 16)
        """
        is_open = self.engine is None or self.engine is engines.current()
        return contextlib.nullcontext() if is_open else self.engine.scope()

    def total(self, numbers: Any) -> np.ndarray:
        """The float64 sum of `numbers` over the workers. Each must call it, at the same point.

        >>> ka.Devices().total([1, 2]).tolist()
        [1.0, 2.0]
        """
        values = np.asarray(numbers, "float64")
        if self.workers == 1:
            return values
        with lost_worker_as_error():
            return np.reshape(self._sum(values.reshape(-1)), values.shape)

    def agree(self, number: int) -> bool:
        """Whether all workers have this number, of up to 53 bits. Each of them must call it."""
        own = np.zeros((2, 53))
        own[(number >> np.arange(53)) & 1, np.arange(53)] = 1  # Which value each bit has.
        return not self.total(own).all(axis=0).any()

    def from_chief(self, content: bytes) -> bytes:
        """The chief's bytes, on every worker. Each of them must call it, at the same point."""
        if self.workers == 1:
            return content
        size = int(self.total(len(content) * self.is_chief))
        own = (content if self.is_chief else b"").ljust(-(-size // 4) * 4, b"\0")
        words = np.frombuffer(own, "uint32")
        parts = (words[at : at + _WORDS_AT_ONCE] for at in range(0, len(words), _WORDS_AT_ONCE))
        return b"".join(self.total(part).astype("uint32").tobytes() for part in parts)[:size]

    def _sum(self, values: np.ndarray) -> Any:
        if NAME == "tensorflow":
            return self._all_reduce(values)
        if NAME == "jax":
            from jax.experimental import multihost_utils

            words = multihost_utils.process_allgather(values.view("uint32"))  # JAX has no float64.
            return np.array(words).view("float64").sum(axis=0)
        import torch

        found: list[Any] = [None] * self.workers
        torch.distributed.all_gather_object(found, values)
        return np.sum(found, axis=0)

    @functools.cached_property
    def _all_reduce(self) -> Any:
        import tensorflow as tf

        def add(values: Any) -> Any:
            replica = tf.distribute.get_replica_context()
            is_first = replica.replica_id_in_sync_group % (self.count // self.workers) == 0
            return replica.all_reduce("sum", values * tf.cast(is_first, values.dtype))

        def run(values: Any) -> Any:
            return self.engine.experimental_local_results(self.engine.run(add, (values,)))[0]

        return tf.function(run, autograph=False).get_concrete_function(
            tf.TensorSpec([None], tf.float64)
        )


@contextlib.contextmanager
def lost_worker_as_error() -> Iterator[None]:
    """The backends report a worker that has died in many ways, none of them plain."""
    try:
        yield
    except Exception as error:
        if not _is_about_a_lost_worker(error):
            raise
        raise ConnectionError("Lost contact with another worker. Start all again.") from error


def _is_about_a_lost_worker(error: Exception) -> bool:
    if NAME != "tensorflow":
        signs = ("closed by peer", "reset by peer", "remote process exited")  # Gloo's and NCCL's.
        return any(sign in str(error) for sign in signs)
    import tensorflow as tf

    kinds = tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError
    return isinstance(error, kinds) or "Collective ops is aborted" in str(error)
