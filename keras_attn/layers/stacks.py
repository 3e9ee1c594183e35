"""Stacks of blocks."""

import itertools
from typing import Any, Self

import keras
from keras import ops

from keras_attn.backend.compiling import sizes_may_follow_values
from keras_attn.backend.guards import in_a_graph
from keras_attn.checks import Shape, Tensor, fraction, positive_int, require_sequence
from keras_attn.layers import parts
from keras_attn.layers.attention import MultiHeadAttention
from keras_attn.layers.blocks import DECODER_MASKS, PARTS, DecoderBlock, EncoderBlock
from keras_attn.layers.cache import Cache
from keras_attn.layers.feed_forward import FeedForward
from keras_attn.layers.packing import Packing
from keras_attn.layers.padding import with_mask
from keras_attn.layers.repeats import traced_once
from keras_attn.layers.residual import RESIDUAL_SETTINGS, AddNorm, normalize
from keras_attn.layers.sequence import Masks, SequenceLayer

_BY_TOKEN = {
    FeedForward,
    keras.layers.Identity,
    keras.layers.LayerNormalization,
    keras.layers.RMSNormalization,
}


class Stack(SequenceLayer):
    """Blocks that are made from templates, and a last norm if theirs come first."""

    _block_class: Any

    def __init__(
        self,
        num_layers: int,
        num_heads: int | None = None,
        ffn_dim: int | None = None,
        *,
        final_norm: str | keras.Layer | bool | None = None,
        **kwargs: Any,
    ) -> None:
        count = positive_int("num_layers", num_layers)
        if not isinstance(depth := kwargs.get("stochastic_depth", 0.0), (list, tuple)):
            shares = [index / (count - 1) for index in range(count)] if count > 1 else [1]
            kwargs["stochastic_depth"] = [fraction("stochastic_depth", depth) * s for s in shares]
        names = [name for name in (*PARTS, *RESIDUAL_SETTINGS) if name in kwargs]
        settings = {name: _for_each_block(name, kwargs.pop(name), count) for name in names}
        super().__init__(**kwargs)
        self.blocks = [
            self._block_class(
                num_heads,
                ffn_dim,
                **{name: values[index] for name, values in settings.items()},
                dtype=self.dtype_policy,
                name=f"block_{index}",
            )
            for index in range(count)
        ]
        last = self.blocks[-1].feed_forward
        final_norm = last.norm_first if final_norm is None else final_norm
        final_norm = last.norm if final_norm is True else final_norm
        self.final_norm = None if final_norm is False else parts.make_norm(final_norm, self)

    def _build(self, x_shape: Shape, *context_shape: Shape | None) -> None:
        for block in self.blocks:
            block.build(x_shape, *context_shape)
        if self.final_norm is not None:
            self.final_norm(keras.KerasTensor(x_shape, self.compute_dtype))
        self._freeze_new_parts()

    def _masks_by_block(self, masks: Masks) -> list[Masks]:
        """`positions` pass by the blocks that have no position scheme, if others have one."""
        uses = [_uses_positions(block.attention.sublayer) for block in self.blocks]
        return [masks if used or not any(uses) else masks._replace(positions=None) for used in uses]

    def _finish(self, x: Tensor, masks: Masks) -> Tensor:
        x = x if self.final_norm is None else normalize(self.final_norm, x, masks)
        return with_mask(x, masks.padding_mask)

    def get_config(self) -> dict[str, Any]:
        by_block = [block.settings() for block in self.blocks]
        config = {**super().get_config(), "num_layers": len(self.blocks), "positions_from": {}}
        for name in by_block[0]:
            values = config[name] = [settings[name] for settings in by_block]
            is_uniform = all(value == values[0] for value in values)
            if name in PARTS:
                schemes = [id(_scheme(getattr(block, name))) for block in self.blocks]
                if not (is_uniform := is_uniform and len(set(schemes)) == 1):
                    config["positions_from"][name] = [*map(schemes.index, schemes)]
            if is_uniform and not (name == "stochastic_depth" and values[0]):
                config[name] = values[0]
        return {**config, "final_norm": parts.serialize_part(self.final_norm) or False}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        # Blocks that differ are stored one by one, each with the first block that has its scheme.
        for name, owners in config.pop("positions_from", {}).items():
            templates = config[name] = _for_each_block(name, config[name], len(owners))
            for template, owner in zip(templates, owners, strict=True):
                if (scheme := _scheme(templates[owner])) is not None:
                    _sublayer(template).positions = scheme
        return super().from_config(config)


@parts.register
class Encoder(Stack):
    """`num_layers` encoder blocks on (batch, length, dim); returns the same shape.

    The other arguments, and those of a call, are `EncoderBlock`'s. A template or a setting may be
    a list, whose items the blocks take in turn, starting again at its end. Blocks that are made
    from one attention template share its `positions`, and nothing else. One `stochastic_depth`
    rises evenly from 0 in the first block to its full value in the last.

    `final_norm` follows the last block: True for that block's kind, a name or template as for
    `norm`, or False. By default there is one if norms come first.

    A call with `skip_padding=True` returns zeros at the padding. On a CPU without JAX, only the
    real tokens are then computed, if the blocks are of the default kinds of sublayer and norm.

    A `.keras` file keeps each block's own settings, and which weights are frozen, quantised or have
    LoRA. Keras merges LoRA into the kernels as it saves, so a loaded model trains on with new
    factors. A stack that a subclassed model makes in its constructor gets only its weights from the
    file.

    >>> encoder = ka.Encoder(num_layers=2, num_heads=2, ffn_dim=32)
    >>> tuple(encoder(np.ones((2, 5, 8), "float32")).shape)
    (2, 5, 8)
    """

    _block_class = EncoderBlock

    def build(self, input_shape: Shape) -> None:
        self._build(input_shape)

    def first_token(self, x: Tensor, **arguments: Any) -> Tensor:
        """`self(x, **arguments)[:, 0]`, without the last block's work on the other tokens.

        From (batch, length, dim) to (batch, dim).

        >>> tuple(ka.Encoder(2, 2, 16).first_token(np.ones((4, 5, 8), "float32")).shape)
        (4, 8)
        """
        return self(x, only_first=True, **arguments)[:, 0]

    def call(
        self,
        x: Tensor,
        *,
        only_first: bool = False,
        skip_padding: bool = False,
        training: bool | None = None,
        **named_masks: Tensor,
    ) -> Tensor:
        require_sequence("x", x, None)
        x, _, masks = self._read_inputs(x, None, None, named_masks)
        real, last = masks.padding_mask, self.blocks[-1]
        has_others = any(mask is not None for mask in masks._replace(padding_mask=None))
        ends_short = only_first and not has_others and _is_plain(last)
        ends_short &= self.final_norm is None or type(self.final_norm) in _BY_TOKEN
        blocks = self.blocks[:-1] if ends_short else self.blocks

        may_pack = skip_padding and real is not None and sizes_may_follow_values()
        # Stochastic depth drops whole rows, and a packed batch is one row.
        drops_rows = training and any(b.attention.skip or b.feed_forward.skip for b in blocks)
        packing = None
        if may_pack and blocks and not drops_rows and all(map(_is_plain, blocks)):
            packing = Packing.of(real)
            x = packing.pack(last.attention.checked(x))
        by_block = self._masks_by_block(masks._replace(packing=packing))
        for block, block_masks in zip(blocks, by_block, strict=False):
            x = block(x, masks=block_masks, training=training)
        x = x if packing is None else packing.unpack(x)

        if ends_short:
            x = last._first_token(x, real, training)
        first = real[:, :1] if only_first and real is not None else real
        x = self._finish(x, Masks(first if ends_short else real))
        x = with_mask(x[:, :1], first) if only_first else x
        if skip_padding and first is not None:
            x = with_mask(ops.where(ops.expand_dims(first, 2), x, ops.zeros((), x.dtype)), first)
        return x

    def compute_output_spec(self, x: Tensor, *, only_first: bool = False, **kwargs: Any) -> Any:
        length = 1 if only_first else x.shape[1]
        return keras.KerasTensor((x.shape[0], length, x.shape[2]), self.compute_dtype)


@parts.register
class Decoder(Stack):
    """`num_layers` decoder blocks on (batch, length, dim); returns the same shape.

    The other arguments, and those of a call, are `DecoderBlock`'s. Without a `context` it is
    the body of a causal language model. Lists, sharing and the final norm are as in `Encoder`.

    Args:
        num_layers: The number of blocks.
        num_heads, ffn_dim: Short for the plain attention and feed-forward.
        final_norm: The norm after the last block, or False. By default there is one if norms come
            first.

    >>> decoder = ka.Decoder(num_layers=2, num_heads=2, ffn_dim=32)
    >>> x = np.random.rand(1, 4, 8).astype("float32")
    >>> whole = decoder(x)
    >>> _, cache = decoder(x[:, :3], cache=decoder.init_cache(1, max_length=4), offset=0)
    >>> last, cache = decoder(x[:, 3:], cache=cache, offset=3)
    >>> bool(ops.max(ops.abs(last - whole[:, 3:])) < 1e-4)
    True
    """

    _block_class = DecoderBlock
    _mask_arguments = DECODER_MASKS

    def build(self, x_shape: Shape, context_shape: Shape | None = None) -> None:
        self._build(x_shape, context_shape)

    def init_cache(self, batch_size: Tensor, max_length: Tensor | None) -> list[Cache]:
        """An empty cache for `batch_size` rows of `max_length` tokens, as attention's `init_cache`.

        >>> decoder, x = ka.Decoder(2, 2, 16), np.ones((1, 3, 8), "float32")
        >>> whole = decoder(x)
        >>> first, cache = decoder(x[:, :2], cache=decoder.init_cache(1, max_length=3), offset=0)
        >>> last, cache = decoder(x[:, 2:], cache=cache, offset=2)
        >>> bool(ops.max(ops.abs(last - whole[:, 2:])) < 1e-3)
        True
        """
        return [block.init_cache(batch_size, max_length) for block in self.blocks]

    def resize_cache(self, cache: list[Cache], max_length: int) -> list[Cache]:
        """See `MultiHeadAttention.resize_cache`."""
        return [x.resize_cache(own, max_length) for x, own in zip(self.blocks, cache, strict=True)]

    def project_context(self, context: Tensor, context_mask: Tensor | None = None) -> list[Cache]:
        """The context, ready for many steps; see `MultiHeadAttention.project_context`."""
        return [block.project_context(context, context_mask) for block in self.blocks]

    def call(
        self,
        x: Tensor,
        context: Tensor | list[Cache] | None = None,
        *,
        cache: list[Cache] | None = None,
        offset: Tensor | None = None,
        training: bool | None = None,
        **named_masks: Tensor,
    ) -> Any:
        require_sequence("x", x, None)
        x, context, masks = self._read_inputs(x, context, None, named_masks, cache)
        contexts = context if isinstance(context, list) else [context] * len(self.blocks)
        caches = [None] * len(self.blocks) if cache is None else cache
        decodes = cache is not None and not training and in_a_graph(x)
        blocks = traced_once(self.blocks) if decodes else self.blocks
        by_block = zip(blocks, contexts, self._masks_by_block(masks), caches, strict=True)
        new_cache = []
        for block, source, visible, stored in by_block:
            step = {"cache": stored, "offset": offset, "training": training}
            x = block(x, context=source, masks=visible, **step)
            if cache is not None:
                x, stored = x
                new_cache.append(stored)
        x = self._finish(x, masks)
        return x if cache is None else (x, new_cache)


def _for_each_block(name: str, setting: Any, count: int) -> list[Any]:
    values = setting if isinstance(setting, (list, tuple)) else [setting]
    if not 0 < len(values) <= count:
        raise ValueError(f"`{name}` must list from 1 to {count} blocks, not {len(values)}.")
    if name in PARTS:  # Once, so that the blocks share the positions.
        values = [parts.resolve_part(name, value, {}, keras.Layer) for value in values]
    return list(itertools.islice(itertools.cycle(values), count))


def _sublayer(part: keras.Layer | None) -> Any:
    return part.sublayer if isinstance(part, AddNorm) else part


def _uses_positions(attention: keras.Layer) -> bool:
    if hasattr(attention, "positions"):
        return attention.positions is not None
    return bool({"positions", "masks", "kwargs"} & parts.call_parameters(attention).keys())


def _scheme(part: keras.Layer | None) -> keras.Layer | None:
    scheme = getattr(_sublayer(part), "positions", None)
    return scheme if isinstance(scheme, keras.Layer) else None


def _is_plain(block: EncoderBlock) -> bool:
    """Whether only our own attention mixes its tokens, so that those not wanted may be left out."""
    others = (block.attention.norm, block.feed_forward.norm, block.feed_forward.sublayer)
    is_ours = type(block.attention.sublayer) is MultiHeadAttention
    return is_ours and {*map(type, others)} <= _BY_TOKEN
