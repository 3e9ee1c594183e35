"""The devices and workers that train a model together."""

import contextlib
import copy
import functools
import json
import os
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_attn.backend import NAME

_WORDS_AT_ONCE = 1 << 22


class Devices:
    """A `tf.distribute` strategy, a `keras.distribution` on JAX, or one plain device.

    Args:
        engine: The strategy or distribution. By default, the one whose scope is open.

    Attributes:
        count: The devices that share each batch, on all workers together.
        workers: The processes that they belong to.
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
        self.engine = _open_engine() if engine is None else engine
        self.count, self.workers, self.is_chief, self.is_tpu = 1, 1, True, False
        if self.engine is not None and NAME == "jax":
            import jax

            self.count = self.engine.num_model_replicas
            self.workers, self.is_chief = jax.process_count(), jax.process_index() == 0
        elif self.engine is not None:
            import tensorflow as tf

            self.count = self.engine.num_replicas_in_sync
            self.workers = self.count // len(self.engine.extended.worker_devices)
            self.is_chief = self.workers == 1 or self.engine.extended.should_checkpoint
            self.is_tpu = isinstance(self.engine, tf.distribute.TPUStrategy)

    @classmethod
    def find(cls, tpu: str | None = None) -> "Devices":
        """A TPU if one is named, or else the cluster in TF_CONFIG, or else all local GPUs.

        Call it before anything makes a tensor. `tpu` is a name, an address or "local".
        """
        in_cluster = _names_a_cluster(os.environ.get("TF_CONFIG") or "{}")
        if in_cluster and (tpu is not None or NAME != "tensorflow"):
            raise ValueError("TF_CONFIG is for TensorFlow on CPUs and GPUs. Unset it.")
        if NAME == "tensorflow":
            return cls(_find_strategy(tpu, in_cluster))
        has_tpu = NAME == "jax" and keras.distribution.list_devices()[0].startswith("tpu")
        if tpu is not None and not (tpu == "local" and has_tpu):
            raise ValueError(f"Found no TPU {tpu!r}. JAX takes only 'local', and PyTorch none.")
        is_parallel = NAME == "jax" and len(keras.distribution.list_devices()) > 1
        return cls(keras.distribution.DataParallel() if is_parallel else None)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Where to make and compile a model. It may be open already."""
        is_open = self.engine is None or self.engine is _open_engine()
        return contextlib.nullcontext() if is_open else self.engine.scope()

    def total(self, numbers: Any) -> np.ndarray:
        """The float64 sum over the workers. Each of them must call it, at the same point."""
        values = np.asarray(numbers, "float64")
        if self.workers == 1:
            return values
        if NAME == "jax":
            from jax.experimental import multihost_utils

            words = multihost_utils.process_allgather(values.reshape(-1).view("uint32"))
            return np.array(words).view("float64").sum(axis=0).reshape(values.shape)
        with lost_worker_as_error():
            return np.reshape(self._all_reduce(values.reshape(-1)), values.shape)

    def from_chief(self, content: bytes) -> bytes:
        """The chief's bytes, on every worker. Each of them must call it, at the same point."""
        if self.workers == 1:
            return content
        size = int(self.total(len(content) * self.is_chief))
        own = (content if self.is_chief else b"").ljust(-(-size // 4) * 4, b"\0")
        words = np.frombuffer(own, "uint32")
        parts = (words[at : at + _WORDS_AT_ONCE] for at in range(0, len(words), _WORDS_AT_ONCE))
        return b"".join(self.total(part).astype("uint32").tobytes() for part in parts)[:size]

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
    """TensorFlow reports a worker that has died in many ways, none of them plain."""
    import tensorflow as tf

    try:
        yield
    except tf.errors.OpError as error:
        kinds = tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError
        if not isinstance(error, kinds) and "Collective ops is aborted" not in error.message:
            raise
        raise ConnectionError("Lost contact with another worker. Start all again.") from error


def splitting_any_batch(devices: Devices) -> contextlib.AbstractContextManager[Any]:
    """On JAX, a batch that the devices do not divide goes whole to each: slower, but exact."""
    if devices.engine is None or devices.workers > 1:
        return devices.scope()
    engine, relaxed = devices.engine, copy.copy(devices.engine)

    def layout(shape: tuple[int, ...]) -> Any:
        if shape[0] % devices.count == 0:
            return engine.get_data_layout(shape)
        if shape[0] > 8 * devices.count:
            warnings.warn(
                f"A batch of {shape[0]} rows does not split over {devices.count} devices, so each "
                "computes all of it. Unless it is the last one, choose another batch size.",
                stacklevel=1,
            )
        return keras.distribution.TensorLayout([None] * len(shape), engine.device_mesh)

    relaxed.get_data_layout = layout
    return relaxed.scope()


def _open_engine() -> Any:
    if NAME != "tensorflow":
        return keras.distribution.distribution() if NAME == "jax" else None
    import tensorflow as tf

    return tf.distribute.get_strategy() if tf.distribute.has_strategy() else None


def _names_a_cluster(text: str) -> bool:
    try:
        config = json.loads(text)
        cluster, task = config.get("cluster", {}), config.get("task", {})
        if cluster and not 0 <= int(task["index"]) < len(cluster[task["type"]]):
            raise ValueError("the task is not in the cluster")
        if cluster.keys() - {"chief", "worker"}:
            raise ValueError("only a chief and workers take part")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f'TF_CONFIG cannot be used ({error!r}). Its form is {{"cluster": {{"worker": '
            '["host:port", "host:port"]}, "task": {"type": "worker", "index": 0}}.'
        ) from None
    return bool(cluster)


def _find_strategy(tpu: str | None, in_cluster: bool) -> Any:
    import tensorflow as tf

    if in_cluster:
        return tf.distribute.MultiWorkerMirroredStrategy()
    if tpu is None:
        has_several = len(tf.config.get_visible_devices("GPU")) > 1
        return tf.distribute.MirroredStrategy() if has_several else None
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver.connect(tpu)
    except (ValueError, RuntimeError, ImportError, tf.errors.OpError) as error:
        raise ValueError(f"Cannot reach the TPU {tpu!r}: {str(error).strip():.200}") from error
    return tf.distribute.TPUStrategy(resolver)
