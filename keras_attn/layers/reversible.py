"""A stack whose backward pass works out each layer's input from its output (Gomez et al. 2017)."""

import functools
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_attn.backend import gradients, guards, randomness
from keras_attn.checks import Shape, Tensor, require_sequence
from keras_attn.functional.chunks import widened
from keras_attn.layers.blocks import EncoderBlock
from keras_attn.layers.lsh import LSHAttention
from keras_attn.layers.parts import given, register
from keras_attn.layers.residual import AddNorm
from keras_attn.layers.sequence import Masks
from keras_attn.layers.stacks import Stack


class _Step(NamedTuple):
    """What it takes to run one sublayer again, exactly as it ran."""

    residual: AddNorm
    state: list[Tensor]  # Its seeds, and any other variables that are not trained.
    arguments: dict[str, Any]


@register
class ReversibleEncoder(Stack):
    """An `Encoder` on (batch, length, dim) whose memory in training does not grow with its depth.

    It carries two copies of the input. Attention on the second is added to the first, and then
    feed-forward on the first to the second; the output is the norm of their mean. The backward pass
    undoes this layer by layer, with the same dropout and hashes, which costs one more forward pass.
    The two copies are float32 under mixed precision. An `Encoder`'s weights do not carry over.

    Args:
        num_layers, num_heads, ffn_dim: As in `Encoder`, like its other arguments. Norms come first.
        causal: Makes the attention causal, for a language model. There is no cache.

    Call arguments: `padding_mask`, `segment_ids`, `attention_mask` and `positions`, as in
    `MultiHeadAttention`.

    >>> parts = dict(attention=ka.LSHAttention(2), feed_forward=ka.FeedForward(32, chunk_size=64))
    >>> reformer = ka.ReversibleEncoder(2, **parts, causal=True)
    >>> tuple(reformer(keras.Input((100, 8))).shape)
    (None, 100, 8)
    """

    _block_class = EncoderBlock
    _mask_arguments = ("padding_mask", "segment_ids", "attention_mask", "positions")

    def __init__(
        self,
        num_layers: int,
        num_heads: int | None = None,
        ffn_dim: int | None = None,
        *,
        causal: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_layers, num_heads, ffn_dim, **kwargs)
        self.causal = bool(causal)
        for block in self.blocks:
            if not (block.attention.norm_first and block.feed_forward.norm_first):
                raise ValueError("A norm after the sum cannot be undone. Leave `norm_first` out.")
            if causal and not hasattr(block.attention.sublayer, "causal"):
                raise ValueError("With `causal=True`, the attention needs an attribute `causal`.")
            if causal:
                block.attention.sublayer.causal = True

    def build(self, input_shape: Shape) -> None:
        self._build(input_shape)

    def init_cache(self, batch_size: Tensor, max_length: Tensor | None) -> None:
        raise ValueError("`ReversibleEncoder` takes no `cache`. To decode with one, use `Decoder`.")

    def call(self, x: Tensor, *, training: bool | None = None, **named_masks: Tensor) -> Tensor:
        require_sequence("x", x, None)
        x, _, masks = self._read_inputs(x, None, None, named_masks)
        x = self.blocks[0].attention.checked(x)
        residuals, arguments = [], []
        for block, visible in zip(self.blocks, self._masks_by_block(masks), strict=True):
            residuals += [block.attention, block.feed_forward]
            arguments += [given(**each._asdict()) for each in (visible, visible.for_feed_forward())]
        variables = {id(v): v for part in residuals for v in part.trainable_variables}
        values = {key: gradients.value_of(variable) for key, variable in variables.items()}
        x = widened(x)  # Half precision would not undo the sums.

        # Nothing in this pass has a gradient, so no backend keeps its activations.
        fixed = {key: ops.stop_gradient(value) for key, value in values.items()}
        first = second = ops.stop_gradient(x)
        steps = []
        for residual, named in zip(residuals, arguments, strict=True):
            named = {name: ops.convert_to_tensor(mask) for name, mask in named.items()}
            update, step = self._forward(residual, fixed, second, named, training)
            first, second = second, first + update
            steps.append(step)

        def attach(mean: Tensor, x: Tensor, *weights: Tensor) -> tuple[Tensor, gradients.Pullback]:
            def backward(upstream: Tensor) -> list[Tensor]:
                found = self._backward(steps, fixed, first, second, upstream / 2, training)
                refusal = "`ReversibleEncoder` has no second derivative. Use `Encoder`."
                sources = [x, *weights, upstream]
                return [ops.zeros_like(upstream), *guards.final(found, sources, refusal)]

            return mean * 1, backward

        mean = gradients.with_gradient(attach, (first + second) / 2, x, *values.values())
        return self._finish(ops.cast(mean, self.compute_dtype), masks)

    def _forward(
        self,
        residual: AddNorm,
        weights: dict[int, Tensor],
        x: Tensor,
        arguments: dict[str, Any],
        training: bool | None,
    ) -> tuple[Tensor, _Step]:
        trained, others = residual.trainable_variables, residual.non_trainable_variables
        # Copies, as PyTorch assigns in place.
        state = [ops.copy(ops.stop_gradient(gradients.value_of(variable))) for variable in others]
        x, state = gradients.all_finished((x, state))  # No dropout mask is drawn ahead of time.
        mapping = [*((v, weights[id(v)]) for v in trained), *zip(others, state, strict=True)]
        hashes = {"return_buckets": True} if isinstance(residual.sublayer, LSHAttention) else {}
        with keras.StatelessScope(mapping, collect_losses=True) as scope:
            update, *buckets = self._update(residual, x, training, **arguments, **hashes)
        if scope.losses:
            raise ValueError("A loss from inside a reversible layer would get no gradient.")
        for variable, before in zip(others, state, strict=True):
            if (after := scope.get_current_value(variable)) is not before and training:
                variable.assign(after)
        # An input that is worked out has other rounding errors, and could hash otherwise.
        return update, _Step(
            residual, state, arguments | ({"buckets": buckets[0]} if hashes else {})
        )

    def _backward(
        self,
        steps: list[_Step],
        weights: dict[int, Tensor],
        first: Tensor,
        second: Tensor,
        upstream: Tensor,
        training: bool | None,
    ) -> list[Tensor]:
        """The gradients of the input and of the weights, from that of either copy."""
        of_first = of_second = upstream
        of_weights: dict[int, Tensor] = {}
        for residual, *replay in reversed(steps):
            # Or a graph would run ahead, and hold the activations and masks of every layer.
            carried = first, second, of_first, of_second, of_weights, replay
            first, second, of_first, of_second, of_weights, replay = gradients.all_finished(carried)
            again = functools.partial(self._again, _Step(residual, *replay), training)
            trained = residual.trainable_variables
            update, pullback = gradients.vjp(again, first, *(weights[id(v)] for v in trained))
            of_input, *found = pullback(of_second)
            for variable, gradient in zip(trained, found, strict=True):  # Blocks share positions.
                key = id(variable)
                of_weights[key] = of_weights[key] + gradient if key in of_weights else gradient
            first, second = second - update, first
            of_first, of_second = of_second, of_first + of_input
        return [of_first + of_second, *(of_weights[key] for key in weights)]

    def _again(self, step: _Step, training: bool | None, x: Tensor, *weights: Tensor) -> Tensor:
        variables = [*step.residual.trainable_variables, *step.residual.non_trainable_variables]
        update = functools.partial(self._update, step.residual, x, training, **step.arguments)
        return gradients.as_function_of(variables, update)([*weights, *step.state])[0]

    def _update(self, residual: AddNorm, x: Tensor, training: Any, **arguments: Any) -> Any:
        masks = Masks(**{name: arguments.pop(name) for name in Masks._fields if name in arguments})
        narrow = ops.cast(x, self.compute_dtype)
        with randomness.letting_kernels_draw(False):  # Only our own seeds are replayed.
            update, *extras = residual.branch(narrow, masks, training, **arguments)
        return ops.cast(update, x.dtype), *extras

    def compute_output_spec(self, x: Tensor, *, training: Any = None, **named_masks: Any) -> Any:
        self._check_names(named_masks)
        return super().compute_output_spec(x)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "causal": self.causal}
