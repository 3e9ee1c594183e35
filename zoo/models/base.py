"""What all zoo models share: a tokenizer, a recipe behind `compile` and `fit`, and export."""

import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

import keras

import keras_attn as ka
from zoo.data.cells import is_list, one_column
from zoo.data.splits import Weighted
from zoo.errors import InputError, positive_int
from zoo.export import writing
from zoo.export.formats import FORMATS
from zoo.files import PathLike
from zoo.models import adapters, rebuilding
from zoo.models.stored import StoredModel
from zoo.tasks import examples
from zoo.tasks.engines import TASK_METHODS, Engine, NoSuchMethodError
from zoo.training import fitting, lora, recipes
from zoo.training.batching import Batches, Layout
from zoo.training.optimizers import RECIPE, unwrapped
from zoo.training.resuming import Checkpoints
from zoo.training.weighting import Weights

_BY_TOKEN = (ka.TokenCrossentropy, ka.TokenAccuracy, ka.Perplexity, type(None))
_ONE_HOT_LOSS = "categorical_crossentropy"


class ZooModel(StoredModel, Engine):
    """A model with a `config`, a `tokenizer`, and a default for each argument of `compile`."""

    _HAS_IMAGES: ClassVar[bool] = False
    _is_measured_by_token = False  # Then the loss and metrics do not mind what shares a row.

    def batches(self, corpus: Any, shuffle: bool = True, batch_size: int | None = None) -> Any:
        """`corpus` as (inputs, targets) batches: on TensorFlow, a `tf.data.Dataset`.

        With `shuffle`, examples of like length share a batch; without, they keep their order. A
        batch holds up to `config.batch_tokens` tokens, in at most `batch_size` rows. What is left
        out or cut comes with a `DataWarning`. `config.packing=True` packs shuffled batches.

        >>> for inputs, targets in model.batches(data, batch_size=16):  # doctest: +SKIP
        ...     model.train_on_batch(inputs, targets)
        """
        layout = self._layout(shuffle, batch_size, in_order=not shuffle)
        return self._batches(corpus, layout, training=False).for_fit()

    def _batches(self, corpus: Any, layout: Layout, training: bool) -> Batches:
        """With `training`, they are augmented as the recipe has it."""
        raise NotImplementedError

    def _layout(self, shuffle: bool, batch_size: int | None, in_order: bool = False) -> Layout:
        """The arguments of `Batches` that follow from those of `fit`."""
        return {
            "batch_size": None if batch_size is None else positive_int("batch_size", batch_size),
            "seed": random.getrandbits(32) if shuffle else None,
            "in_order": in_order,
            "fixed_shapes": self.uses_xla,
            "packed": bool(self.config.packing) and self._takes_packed_rows and not in_order,
            "devices": self.devices.count,
            "weights": Weights(),
        }

    def _loop_layout(self, shuffle: bool, batch_size: int | None) -> Layout:
        """For `fit` and `evaluate`. Fixed shapes are packed where that changes no figure."""
        layout = self._layout(shuffle, batch_size)
        if self.config.packing is None and layout["fixed_shapes"] and batch_size is None:
            layout["packed"] = self._is_measured_by_token and self._takes_packed_rows
        return layout

    @property
    def _takes_packed_rows(self) -> bool:
        return False

    def _recipe(self, config: Any) -> dict[str, Any]:
        """The default optimizer, loss and metrics. `config` has a learning rate."""
        raise NotImplementedError

    def _predicted(self, x: Any, batch_size: int | None, **kwargs: Any) -> Any:
        """What `predict` gives for raw inputs."""
        raise NotImplementedError

    @property
    def _takes_head_start(self) -> bool:
        return False

    @property
    def _head_weights(self) -> list[keras.Variable]:
        """Those that train whole beside LoRA."""
        return []

    @property
    def _token_weights(self) -> list[keras.Variable]:
        """Those that have a row for each token."""
        raise NotImplementedError

    @property
    def _trained(self) -> recipes.Trained:
        if lora.layers_of(self):
            return "lora"
        head = set(map(id, self._head_weights))
        return "head" if head.issuperset(map(id, self.trainable_weights)) else "all"

    def _share_as_backbone(self, backbone: keras.Layer) -> None:
        """Its layers are the model's own too, and files know them so. Keras must not see it."""
        self._backbone = lambda: backbone

    def __getattr__(self, name: str) -> Any:
        if name == "backbone" and "_backbone" in vars(self):
            return vars(self)["_backbone"]()
        if name in TASK_METHODS:
            raise NoSuchMethodError(self._cannot(name))
        # PyTorch's models have one. `torch.compile` cannot follow it through `super()`.
        return getattr(keras.Model, "__getattr__", object.__getattribute__)(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "trainable" and value and "_blueprint" in vars(self):  # Also after `freeze`.
            self.backbone.trainable = True
            if lora.layers_of(self):
                lora.train_only(self, self._head_weights)

    def compile(self, optimizer: Any = None, loss: Any = None, *args: Any, **kwargs: Any) -> None:
        """As in Keras. The recipe supplies the `optimizer`, `loss` and `metrics` not given.

        >>> model.compile()  # doctest: +SKIP
        >>> model.compile(keras.optimizers.AdamW(2e-5))  # doctest: +SKIP
        """
        with self.devices.scope():
            rate = recipes.learning_rate(self.config, self._trained)
            recipe = self._recipe(self.config.replace(learning_rate=rate))
            if len(args) < 2 and "metrics" not in kwargs:
                kwargs["metrics"] = recipe["metrics"]
            optimizer, loss = optimizer or recipe["optimizer"], loss or recipe["loss"]
            super().compile(optimizer, loss, *args, **kwargs)
            metrics = [args[1:3], kwargs.get("metrics"), kwargs.get("weighted_metrics")]
            measures = keras.tree.flatten([loss, metrics])
            self._is_measured_by_token = all(isinstance(each, _BY_TOKEN) for each in measures)
            self._metric_names = frozenset(
                str(getattr(x, "name", getattr(x, "__name__", x)))
                for x in keras.tree.flatten(metrics)
            )
            inner = unwrapped(self.optimizer)
            if inner.name == RECIPE and not inner.built:  # A file does not keep this setting.
                decayed = "kernel|table" if self.config.decay_tables else "kernel"
                inner.exclude_from_weight_decay(var_names=[f"^(?!({decayed})$)"])
            if not self.optimizer.built:  # A file saved before the first step then loads whole.
                self.optimizer.build(self.trainable_variables)
        self._gather()

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        *,
        minutes: float | None = None,
        steps: int | None = None,
        checkpoints: Checkpoints | PathLike | None = None,
        **kwargs: Any,
    ) -> Any:
        """Trains as in Keras, on examples as they are, and within a budget. Returns the `History`.

        Training ends after `epochs`, `steps` or `minutes`, whichever comes first; with none, after
        one epoch. The recipe's learning rate warms up and then falls to 0 over that budget.
        `minutes` is wall-clock time; compiling and other pauses do not use up the warm-up.

        Args:
            x, y: A data class or a frame; or the inputs and the targets; or Keras's batches.
            batch_size: The most rows in a batch, over all devices. By default the config's.
            checkpoints: A folder or a `Checkpoints`. The same call then goes on where one was cut
                off.
            **kwargs: Keras's. `class_weight` may name the labels, or be "balanced"; an example with
                several labels gets the mean of theirs. `validation_split` takes the last share, but
                an even sample of data that is sorted by label. A callback may monitor any figure of
                `score`, as in "val_macro_f1". A multi-label head's thresholds are fitted on the
                validation data; without any, a twentieth of 1,000 or more examples is held out for
                them, unless `validation_split=0`.

        >>> model = zoo.load("sentence-transformers/all-MiniLM-L6-v2", "classify", ["neg", "pos"])
        >>> model.compile()
        >>> model.fit(["Superb.", "Dull."], ["pos", "neg"], epochs=2, verbose=0).epoch
        [0, 1]
        """
        if not self.compiled:
            raise InputError("Call `compile()` before `fit()`. It needs no arguments.")
        if not self.trainable_weights:
            raise InputError("All weights are frozen. Give `freeze` a number of blocks instead.")
        arguments = {"x": x, "y": y, "batch_size": batch_size, **kwargs}
        limits = fitting.Limits(epochs, steps, minutes)
        with fitting.planned(self, arguments, limits, checkpoints) as plan:
            return super().fit(**plan)

    def evaluate(
        self, x: Any = None, y: Any = None, batch_size: int | None = None, **kwargs: Any
    ) -> Any:
        """The loss and metrics, as in Keras. For the task's own metric, see `score`.

        Args:
            x, y, batch_size: As for `fit`.

        >>> model.evaluate(held_out, return_dict=True)["loss"]  # doctest: +SKIP
        """
        if held_out := self._examples(x, y, kwargs.get("sample_weight")):
            x, y, batch_size = self._held_out(held_out, batch_size), None, None
            kwargs["sample_weight"] = None
        return super().evaluate(self._own_rows(x), y, batch_size, **kwargs)

    def predict(
        self, x: Any, batch_size: int | None = None, verbose: Any = "auto", **kwargs: Any
    ) -> Any:
        """As in Keras: logits in the order of `x`, which may also be texts, images or a corpus.

        For texts alone, an embedding model gives its vectors, and a translator its translations.

        `batch_size` and `verbose` are Keras's.

        >>> model = zoo.load("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
        >>> model.predict(["Superb.", "Dull.", "Fine."], verbose=0).shape
        (3, 2)
        """
        if isinstance(x, self._CORPORA):
            x, batch_size = self.batches(x, shuffle=False, batch_size=batch_size), None
        elif self._is_raw(x):
            if is_list(x := one_column(x)) and not len(x):
                raise InputError("There is nothing to predict: `x` is empty.")
            return self._predicted(x, batch_size, verbose=verbose, **kwargs)
        if (batches := Batches.behind(x)) is not None and batches.seed is not None:
            raise InputError(
                "These batches are shuffled, so the rows would not match the examples. Use "
                "`batches(corpus, shuffle=False)`."
            )
        return super().predict(x, batch_size, verbose, **kwargs)

    def _examples(self, x: Any, y: Any = None, sample_weight: Any = None) -> Weighted | None:
        """None for the arrays and batches that go to Keras as they are."""
        if not isinstance(corpus := self._corpus(x, y), self._CORPORA):
            return None
        loss = getattr(self, "loss", None)
        if isinstance(loss, keras.losses.CategoricalCrossentropy) or loss == _ONE_HOT_LOSS:
            raise InputError(
                "Labels reach the loss as indices, and the outputs are logits. Compile with no "
                "`loss`, or with `SparseCategoricalCrossentropy(from_logits=True)`."
            )
        return Weighted.of(corpus, sample_weight)

    def _is_raw(self, x: Any) -> bool:
        return examples.is_raw(x, self._HAS_IMAGES)

    def _held_out(self, held_out: Weighted, batch_size: int | None) -> Any:
        layout = self._loop_layout(False, batch_size) | {"weights": Weights(held_out.weights)}
        return self._batches(held_out.corpus, layout, training=False).shared(self.devices).for_fit()

    def _own_rows(self, data: Any) -> Any:
        """Of what `batches` has handed out, a worker prepares only its own rows."""
        batches = Batches.behind(data)
        if batches is None or batches.own_rows or self.devices.workers == 1:
            return data
        return batches.shared(self.devices).for_fit()

    def add_tokens(self, tokens: str | Iterable[str]) -> int:
        """Adds whole tokens to the tokenizer and to the embedding. Returns how many were new.

        Each starts as the mean of the pieces that spelled it. The model's layers are made anew, so
        add tokens before you `compile`, and before you put its `backbone` into another model.

        A token stays as it starts if the embedding is frozen, as under LoRA. An adapter cannot hold
        new tokens.

        >>> zoo.load("sentence-transformers/all-MiniLM-L6-v2").add_tokens(["<sku>", "dog"])
        1
        """
        before = len(self.tokenizer)
        if (grown := rebuilding.with_tokens(self, tokens)) is not None:
            # Keras lets no built layer take a new weight. This object becomes the grown model.
            object.__setattr__(self, "__dict__", vars(grown))
        return len(self.tokenizer) - before

    def merge_lora(self) -> Self:
        """A plain copy that gives the same results, with LoRA's factors added to its kernels.

        >>> plain = zoo.load("sentence-transformers/all-MiniLM-L6-v2", lora_rank=8).merge_lora()
        """
        return rebuilding.merged(self)

    def save_adapter(self, folder: PathLike) -> None:
        """Writes LoRA's factors and the head alone, in PEFT's format. `zoo.load` opens the folder.

        It names the checkpoint that `zoo.load` got with `lora_rank`, and needs that to open.

        >>> model.save_adapter("adapter/")  # doctest: +SKIP
        """
        adapters.write(self, folder)

    def export(
        self, filepath: Any, format: str = "tf_saved_model", *args: Any, **kwargs: Any
    ) -> Any:
        """Writes the model for serving, checks what was written, and only then puts it in place.

        Args:
            filepath: A new folder; or for a graph alone, a file that ends in .onnx or .tflite.
            format: "ctranslate2" is for models that write text, and "onnx" and "litert" are for
                encoders and ViTs. `zoo.load` opens their folders without Keras. "savedmodel" goes
                from text or encoded images to the answer. Any other format, and any call with an
                `input_signature`, is Keras's own export. So is the default, which writes a
                SavedModel from tensors to logits, without the tokenizer.
            **kwargs: `quantize="int8"`, and `samples` of your inputs to check on; these two are
                not for a SavedModel. `verbose=False` hides the report on int8. For a translator,
                `prefix`, `by_sentence`, `beam_size` and `length_penalty`, as in `translate`. A
                SavedModel also takes its `max_length`, or `max_tokens` and `allow_empty`.

        Returns:
            A `zoo.ExportCheck`: the largest difference between the export's numbers and the
            model's, with figures on how far the results have moved.

        >>> model.export("served", "onnx", quantize="int8", samples=texts)  # doctest: +SKIP
        """
        if format not in FORMATS or args or "input_signature" in kwargs:
            for name in kwargs.keys() & {"quantize", "samples"}:
                raise InputError(f"`{name}` needs the `format` ctranslate2, onnx or litert.")
            return super().export(filepath, format, *args, **kwargs)
        return writing.write(self, Path(filepath), format, **kwargs)
