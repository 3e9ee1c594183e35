"""The translator's settings, and its named sizes."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from zoo.configs.base import Count, Rate
from zoo.configs.generation import GeneratingConfig
from zoo.errors import InputError
from zoo.processors.sentencepiece import END_ID, PAD_ID, START_ID, UNKNOWN_ID

# "base" and "big" are the models of Vaswani et al. 2017. Their batches of 25,000 tokens were
# spread over eight GPUs; these are one device's share, and `paper_recipe` has the whole.
_PAPER = {
    "vocab_size": 37_000,
    "encoder_layers": 6,
    "decoder_layers": 6,
    "norm_first": False,
    "optimizer": "adam",
    "warmup_steps": 4000,
    "batch_tokens": 3125,
}
# The steps, the checkpoints that were averaged, and the steps in the ten minutes between those.
_PAPER_RUNS = {"base": (100_000, 5, 1500), "big": (300_000, 20, 600)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TranslatorConfig(GeneratingConfig):
    """The shape of a translator, and the recipe that trains it. The defaults are the small size.

    `of_size` gives "tiny", "small", "base" or "big". T5, Marian and BART are other values of the
    fields. The options of `generate` are fields too.

    Attributes:
        vocab_size: The pieces in the one vocabulary that source, target and output share.
        max_length: The length limit in tokens, the end token included.
        prefix: Put before each source, in training and by default in `translate`.
        by_sentence: Translate each sentence of a text on its own, since a model that has learned
            from single sentences drops the others. `from_corpus` sets it from the sources.
            None is for a model of many tasks: it needs a prefix that tells, or the argument.
        split_length: A longer source is translated sentence by sentence in any case.
        encoder_layers, decoder_layers, dim, num_heads, ffn_dim: The blocks of each stack, their
            width, their attention heads, and the width inside their feed-forward networks.
        decoder_num_heads, decoder_ffn_dim: The decoder's, where they differ.
        head_dim: The size of each attention head; by default `dim / num_heads`.
        gated: The feed-forward networks multiply their activation by a second projection.
        use_bias: The blocks' dense layers have biases.
        norm, epsilon: The kind of normalisation, and its epsilon.
        norm_first: Norms come before each sublayer; the paper has them after.
        positions: Sinusoids, interleaved or split in halves, are added to the embedding. Learned
            ones are too, and a norm follows, as in BART. The others are part of self-attention.
        relative_buckets, relative_max_distance: Those of `ka.RelativeBias`.
        scale_embedding, scale_attention, scale_output: Embeddings are multiplied by sqrt(dim),
            scores divided by sqrt(head_dim), and the decoder's output divided by sqrt(dim).
        tie_output, output_bias: The logits come from the input embedding, and have a bias.
        dropout, attention_dropout, ffn_dropout: The rates on the embeddings and each sublayer's
            output, on the attention weights, and on the feed-forward's hidden units.
        pad_id: The token that pads a batch.
        length_offset: The penalty is ((offset + length) / (offset + 1)) ** `length_penalty`.
        batch_tokens: The most rows times length in a batch.
        label_smoothing: The share of each target that is spread over the whole vocabulary.
        word_dropout: The share of the tokens read in training that the start token replaces.

    >>> zoo.TranslatorConfig.of_size("base", dropout=0.3).dim
    512
    """

    _SIZES: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "tiny": dict(vocab_size=2000, encoder_layers=2, decoder_layers=2, dim=64, ffn_dim=128),
        "small": {},
        "base": dict(_PAPER, dim=512, num_heads=8, ffn_dim=2048, learning_rate=7e-4),
        "big": dict(_PAPER, dim=1024, num_heads=16, ffn_dim=4096, dropout=0.3, learning_rate=5e-4),
    }
    _FIXED = ("encoder_layers", "decoder_layers", "num_heads", "decoder_num_heads", "positions")
    task: ClassVar[str] = "translate"

    vocab_size: int = 8000
    max_length: int = 256
    prefix: str = ""
    by_sentence: bool | None = True
    split_length: int | None = None
    encoder_layers: int = 4
    decoder_layers: int = 4
    dim: int = 128
    num_heads: int = 4
    ffn_dim: int = 256
    decoder_num_heads: int | None = None
    decoder_ffn_dim: int | None = None
    head_dim: int | None = None
    gated: bool = False
    use_bias: bool = True
    norm: Literal["layer", "rms"] = "layer"
    norm_first: bool = True
    epsilon: float = 1e-5
    positions: Literal["sinusoidal", "sinusoidal_split", "learned", "relative", "rotary"] = (
        "sinusoidal"
    )
    relative_buckets: int = 32
    relative_max_distance: int = 128
    scale_embedding: bool = True
    scale_attention: bool = True
    scale_output: bool = False
    tie_output: bool = True
    output_bias: bool = False
    dropout: Rate = 0.1
    attention_dropout: Rate = 0.0
    ffn_dropout: Rate = 0.0

    pad_id: Count = PAD_ID
    start_id: Count = START_ID
    end_id: Count = END_ID
    banned_ids: tuple[int, ...] = (PAD_ID, UNKNOWN_ID, START_ID)
    beam_size: int = 4
    length_offset: Count = 0

    optimizer: Literal["muon", "adam"] = "muon"
    learning_rate: float | None = 6e-3
    batch_tokens: int = 1600
    label_smoothing: Rate = 0.1
    word_dropout: Rate = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._warn_unless("positions", "relative", "relative_buckets", "relative_max_distance")

    @property
    def depth(self) -> int:
        return self.encoder_layers

    @staticmethod
    def paper_recipe(size: str) -> tuple[dict[str, Any], int]:
        """The settings and the steps with which Vaswani et al. trained "base" or "big" on WMT14.

        Args:
            size: "base" or "big".

        >>> settings, steps = zoo.TranslatorConfig.paper_recipe("base")
        >>> zoo.TranslatorConfig.of_size("base", **settings).batch_tokens, steps
        (25000, 100000)
        """
        if size not in _PAPER_RUNS:
            raise InputError(f"The paper has the sizes base and big, not {size!r}.")
        steps, last, steps_between = _PAPER_RUNS[size]
        batches = dict(batch_tokens=25_000, packing=True, schedule="inverse_sqrt")
        averaging = dict(average_last=last, average_gap=steps_between / steps)
        search = dict(beam_size=4, length_penalty=0.6, length_offset=5)
        return {**batches, **averaging, **search}, steps

    def _with_head(self, task: str | None, labels: Any, changes: Mapping[str, Any]) -> Self:
        if task not in (None, self.task) or labels is not None:
            raise InputError("This is a translator, so it takes no other `task`, and no `labels`.")
        return super()._with_head(task, labels, changes)
