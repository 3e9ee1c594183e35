"""Add and norm: the residual connection around every sublayer."""

import inspect
from typing import Any

import keras

from keras_attn.backend.elementwise import normalize
from keras_attn.backend.guards import guard
from keras_attn.backend.shapes import size_of
from keras_attn.checks import Shape, Tensor, fraction, known, require_shape, require_width
from keras_attn.layers.dropout import Dropout
from keras_attn.layers.feed_forward import FeedForward
from keras_attn.layers.padding import explicit_mask, with_mask
from keras_attn.layers.parts import (
    Composite,
    copy_part,
    given,
    register,
    resolve_part,
    serialize_part,
    serialize_shared_part,
    spec_like,
)

_NORMS = {
    "layer": lambda: keras.layers.LayerNormalization(epsilon=1e-5),
    "rms": lambda: keras.layers.RMSNormalization(epsilon=1e-6),
}


def make_norm(norm: Any, owner: keras.Layer) -> keras.Layer:
    """A new normalisation layer, from a name or a template."""
    template = resolve_part("norm", norm or "", _NORMS, keras.Layer)
    layer = copy_part("norm", template, owner)
    layer.supports_masking = True  # Keras's RMSNormalization does not declare it.
    return layer


@register
class AddNorm(Composite):
    """Wraps a sublayer from (batch, length, dim) to the same shape in a residual and a norm.

    Args:
        sublayer: The layer to wrap. Keyword arguments of a call go to it, and if it returns a
            tuple, the rest of the tuple is passed on.
        norm: "layer" (epsilon 1e-5), "rms" (1e-6), or a Keras normalisation layer to copy.
        norm_first: `x + sublayer(norm(x))`. If False, `norm(x + sublayer(x))`, as in the paper.
        dropout: The rate on the sublayer's output.
        stochastic_depth: The chance that, in training, an example skips the sublayer.

    >>> layer = ka.AddNorm(ka.FeedForward(32), norm="rms")
    >>> tuple(layer(np.ones((2, 5, 8), "float32")).shape)
    (2, 5, 8)
    """

    _built_for: Shape = ()  # Unless a subclass built it.

    def __init__(
        self,
        sublayer: keras.Layer,
        *,
        norm: str | keras.Layer = "layer",
        norm_first: bool = True,
        dropout: float = 0.0,
        stochastic_depth: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.sublayer = resolve_part("sublayer", sublayer or "", {}, keras.Layer)
        self.norm = make_norm(norm, self)
        self.norm_first = bool(norm_first)
        self.dropout = Dropout(dropout, dtype=self.dtype_policy, name="dropout")
        rate = fraction("stochastic_depth", stochastic_depth)
        self.skip = Dropout(rate, dtype=self.dtype_policy, name="skip") if rate else None

    def build(self, x_shape: Shape, context_shape: Shape | None = None) -> None:
        if not self.sublayer.built:
            # A symbolic call also builds a user's sublayer that has no `build` of its own.
            context = {} if context_shape is None else {"context": keras.KerasTensor(context_shape)}
            self.sublayer(keras.KerasTensor(x_shape, self.compute_dtype), **context)
        self.norm.build(x_shape)
        self._built_for = tuple(x_shape)
        self._freeze_new_parts()

    def call(
        self,
        x: Tensor,
        context: Any = None,
        offset: Tensor | None = None,
        return_weights: bool | None = None,
        training: bool | None = None,
        **arguments: Any,
    ) -> Any:
        mask = explicit_mask("padding_mask", x, arguments.get("padding_mask"))
        # These are named because Keras refuses tensors and plain values together in `**`.
        arguments |= given(context=context, offset=offset, return_weights=return_weights)
        update, *extras = self._update(x, training, **arguments)
        x = x + update
        x = with_mask(x if self.norm_first else normalize(self.norm, x), mask)
        return (x, *extras) if extras else x

    def _checked(self, x: Tensor) -> Tensor:
        """`x`, if it suits the norm; the sublayer decides about the rest."""
        if not self._built_for:
            return x
        if type(self.norm).call is keras.layers.LayerNormalization.call:
            # It counts its axes from the front, and fixes them in `build`.
            any_sizes = (None,) * len(self._built_for)
            require_shape("x", x, any_sizes, "(batch, length, dim)", broadcast=False)
        size, width = x.shape[-1], self._built_for[-1]
        if size == width or all(tuple(each.shape)[-1:] != (width,) for each in self.norm.weights):
            return x
        if size is None:  # As the graph runs, a width of 1 would broadcast.
            message = f"`x` must have the last size that this layer was built for, {width}."
            checked = guard(x, size_of(x, -1) == width, message)
            return with_mask(checked, explicit_mask("padding_mask", x, None))
        if known(size):
            require_width("x", x, width)
        return x

    def _update(self, x: Tensor, training: bool | None, **arguments: Any) -> tuple[Any, ...]:
        """What is added to `x`, and whatever else the sublayer returns."""
        x = self._checked(x)
        if "training" in inspect.signature(self.sublayer.call).parameters:
            arguments["training"] = training
        if isinstance(self.sublayer, FeedForward):  # It works on each position alone.
            arguments.pop("padding_mask", None)
        if self.norm_first:
            x = with_mask(normalize(self.norm, x), explicit_mask("padding_mask", x, None))
        result = self.sublayer(x, **arguments)
        update, *extras = result if isinstance(result, tuple) else (result,)
        require_shape("sublayer(x)", update, tuple(x.shape), "(batch, length, dim)", False)
        update = self.dropout(keras.ops.cast(update, x.dtype), training=training)
        if training and self.skip is not None:
            one_each = update[(slice(None), *[slice(1)] * (len(update.shape) - 1))]
            update = update * self.skip(keras.ops.ones_like(one_each), training=True)
        return update, *extras

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def compute_output_spec(self, x: Tensor, *args: Any, **arguments: Any) -> Any:
        arguments.pop("training", None)
        result = self.sublayer.compute_output_spec(x, *args, **arguments)
        return (spec_like(x), *result[1:]) if isinstance(result, tuple) else spec_like(x)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "sublayer": serialize_shared_part(self.sublayer),
            "norm": serialize_part(self.norm),
            "norm_first": self.norm_first,
            "dropout": self.dropout.rate,
            "stochastic_depth": self.skip.rate if self.skip is not None else 0.0,
        }
