"""The position-wise feed-forward network."""

from collections.abc import Callable
from typing import Any

import keras

from keras_attn.checks import Shape, Tensor, positive_int, sequence_width
from keras_attn.layers.dropout import Dropout
from keras_attn.layers.parts import Composite, as_rows, dense, register


@register
class FeedForward(Composite):
    """Two dense layers, applied to each position of (batch, length, dim); returns the same shape.

    Args:
        hidden_dim: The width between the two.
        activation: A Keras activation, or its name.
        gated: Multiply the activation by a second projection: SwiGLU with "silu", GEGLU
            with "gelu".
        dropout: The rate on the hidden units.
        use_bias: Whether the dense layers have biases.

    >>> tuple(ka.FeedForward(32, "silu", gated=True)(np.ones((2, 5, 8), "float32")).shape)
    (2, 5, 8)
    """

    def __init__(
        self,
        hidden_dim: int,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        *,
        gated: bool = False,
        dropout: float = 0.0,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.hidden_dim = positive_int("hidden_dim", hidden_dim)
        self.activation = keras.activations.get(activation)
        self.gated, self.use_bias = bool(gated), bool(use_bias)
        self.dropout = Dropout(dropout, dtype=self.dtype_policy, name="dropout")

    def build(self, input_shape: Shape) -> None:
        dim = sequence_width("x", input_shape)
        self.up = dense(self, "up", dim, self.hidden_dim)
        self.gate = dense(self, "gate", dim, self.hidden_dim) if self.gated else None
        self.down = dense(self, "down", self.hidden_dim, dim)
        if isinstance(self.activation, keras.Layer) and not self.activation.built:
            self.activation.build((None, self.hidden_dim))
        self._freeze_new_parts()

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        rows = as_rows(x)
        hidden = self.up(rows)
        if self.gate is None:
            hidden = self.activation(hidden)
        else:
            hidden = self.activation(self.gate(rows)) * hidden
        output = self.down(self.dropout(hidden, training=training))
        return keras.ops.reshape(output, keras.ops.shape(x))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "hidden_dim": self.hidden_dim,
            "activation": keras.activations.serialize(self.activation),
            "gated": self.gated,
            "dropout": self.dropout.rate,
            "use_bias": self.use_bias,
        }
