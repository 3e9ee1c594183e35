"""`compile`, `fit` and `evaluate` that give on several devices what they give on one."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import keras

from keras_attn.backend import NAME, compiling
from keras_attn.backend.devices import Devices, lost_worker_as_error, splitting_any_batch
from keras_attn.backend.gradients import dense_step
from keras_attn.backend.shares import CURRENT, WholeBatchLoss


class DistributedModel(keras.Model):
    """Keras keeps its loops and callbacks. On several TensorFlow replicas, the steps are ours.

    Attributes:
        devices: Those in whose scope the model was made.
    """

    train_function: Any
    test_function: Any

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.devices = Devices()
        self._in_loop = self._replicas_use_xla = False
        self._own_shards = _OwnShards()

    @property
    def distribute_strategy(self) -> Any:
        if not self._in_loop:
            return super().distribute_strategy
        from keras_attn.backend.shards import WholeBatches

        return WholeBatches(self.devices)

    @property
    def uses_xla(self) -> bool:
        """Whether a training step compiles for each shape, so that batches should have few."""
        is_asked_for = self._replicas_use_xla or (self.compiled and self.jit_compile)
        return bool(NAME == "jax" or self.devices.is_tpu or is_asked_for)

    @property
    def losses(self) -> list[Any]:
        share = CURRENT.get()
        return list(super().losses if share is None else share.added_losses)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """As in Keras."""
        given = _named(super().compile, args, kwargs)
        if not self._runs_on_replicas:
            with self.devices.scope():
                return super().compile(**given)
        if self._has_own_loss:
            raise ValueError(
                "On several replicas, there is no telling what your `compute_loss` has averaged "
                "over. Give `compile` a `keras.losses.Loss`, and use `add_loss` for further terms."
            )
        loss, xla = given.get("loss"), given.get("jit_compile", "auto")
        if xla == "auto":  # A moving average over replicas cannot be updated from inside XLA.
            is_local = all(v.aggregation == "none" for v in self.non_trainable_variables)
            xla = compiling.has_accelerator() and is_local and self.supports_jit
        self._replicas_use_xla = bool(xla) and not given.get("run_eagerly")
        whole = keras.tree.map_structure(lambda x: x if x is None else WholeBatchLoss(x), loss)
        with self.devices.scope():
            super().compile(**{**given, "loss": whole, "jit_compile": False})
        self.loss, self._jit_as_given = loss, given.get("jit_compile", "auto")
        return None

    def get_compile_config(self) -> dict[str, Any]:
        config = dict(super().get_compile_config())
        if config and self._runs_on_replicas:
            loss = keras.saving.serialize_keras_object(self.loss)
            config |= {"loss": loss, "jit_compile": self._jit_as_given}
        return config

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built and self.optimizer is not None and not self.optimizer.built:
            with self.devices.scope():
                self.optimizer.build(self.trainable_variables)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """As in Keras. A batch is split over the devices, and every worker reads the same ones."""
        given = _named(super().fit, args, kwargs)
        if self._runs_on_replicas and self.devices.workers > 1:
            given["callbacks"] = [*(given.get("callbacks") or []), _StopTogether()]
            given["x"], self._own_shards.training = self._prepared(given.get("x"))
            if given.get("validation_data") is not None:
                validation = self._prepared(given["validation_data"])
                given["validation_data"], self._own_shards.testing = validation
        with self._loop():
            return super().fit(**given)

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in Keras."""
        if self._runs_on_replicas and not self._in_loop:
            x, self._own_shards.testing = self._prepared(x)
        with self._loop():
            return super().evaluate(x, *args, **kwargs)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """As in Keras. Under a `tf.distribute` strategy, it runs on this worker's first device."""
        with self._loop():
            return super().predict(*args, **kwargs)

    def train_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        with self._loop():
            return super().train_on_batch(*args, **kwargs)

    def test_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        with self._loop():
            return super().test_on_batch(*args, **kwargs)

    def predict_on_batch(self, x: Any) -> Any:
        with self._loop():
            return super().predict_on_batch(x)

    def train_step(self, *args: Any) -> Any:
        is_ours = NAME == "tensorflow" and not self._has_own_loss
        return dense_step(self, *args) if is_ours else super().train_step(*args)

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is None or force:
            if self.built and not self.optimizer.built:  # Or the step is traced twice.
                with self.devices.scope():
                    self.optimizer.build(self.trainable_variables)
            super().make_train_function(force)
            self.train_function = self._step_function(self.train_function, training=True)

    def make_test_function(self, force: bool = False) -> None:
        if self.test_function is None or force:
            super().make_test_function(force)
            self.test_function = self._step_function(self.test_function, training=False)

    @property
    def _has_own_loss(self) -> bool:
        """Whether a subclass has a `compute_loss`, whose result Keras must then log."""
        raise NotImplementedError

    @property
    def _runs_on_replicas(self) -> bool:
        """A subclass that has written its steps itself keeps them, and Keras's way to run them."""
        names = ("train_step", "test_step")
        is_stock = all(
            getattr(type(self), name) is getattr(DistributedModel, name) for name in names
        )
        return NAME == "tensorflow" and self.devices.count > 1 and is_stock

    def _step_function(self, stock: Any, training: bool) -> Any:
        if not self._runs_on_replicas:
            return compiling.trace_once(self, stock)
        from keras_attn.backend.replicas import Steps

        steps, own = Steps(self, self.devices, training, self._replicas_use_xla), self._own_shards
        return lambda iterator: steps(iterator, own.training if training else own.testing)

    def _prepared(self, data: Any) -> tuple[Any, bool]:
        from keras_attn.backend.shards import prepared

        return prepared(self.devices, data)

    @contextlib.contextmanager
    def _loop(self) -> Iterator[None]:
        if NAME == "tensorflow" and self.devices.count == 1 and Devices().count > 1:
            raise ValueError("Make or load the model inside `strategy.scope()` too.")
        scope: Any = contextlib.nullcontext()
        if NAME == "jax":
            scope = splitting_any_batch(self.devices)
        elif self.devices.workers > 1:
            scope = lost_worker_as_error()
        before, self._in_loop = self._in_loop, self._runs_on_replicas
        try:
            with scope:
                yield
        finally:
            self._in_loop = before


class _OwnShards:
    """Whether each worker has data of its own, rather than its rows of the same batches."""

    training = testing = False


class _StopTogether(keras.callbacks.Callback):
    """A worker that stopped alone would leave the others waiting."""

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.model.stop_training = bool(self.model.devices.total(self.model.stop_training))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.on_train_batch_end(0)


def _named(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(inspect.signature(method).bind(*args, **kwargs).arguments)
