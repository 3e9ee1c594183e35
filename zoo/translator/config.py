"""The translator's settings, and its table of sizes."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from zoo.config import Config, Count, Rate
from zoo.data.sentencepiece import END_ID, PAD_ID, START_ID, UNKNOWN_ID

# "base" and "big" are the models of Vaswani et al. 2017. Their batches of 25,000 tokens were
# spread over eight GPUs; these are one device's share.
_PAPER = {
    "vocab_size": 37_000,
    "encoder_layers": 6,
    "decoder_layers": 6,
    "norm_first": False,
    "optimizer": "adam",
    "warmup_steps": 4000,
    "batch_tokens": 3125,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TranslatorConfig(Config):
    """The shape of a translator, and the recipe that trains it. The defaults are the small size.

    `of_size` gives "tiny", "small", "base" or "big". T5 and Marian are other values of the fields.

    Attributes:
        vocab_size: The pieces in the one table that source, target and output share.
        max_length: The length limit in tokens, the end token included.
        split_length: A longer source is translated sentence by sentence. A model drops the
            sentences of a text that is much longer than those it has learned from.
        norm_first: Norms come before each sublayer; the paper has them after.
        positions: Sinusoids are added to the embedding; the others are part of self-attention.
        optimizer: "muon" (with Adam for tables, biases and norms) or "adam".
        learning_rate: The peak, reached after `warmup_steps`, from which it falls to 0.
        weight_decay: For the dense layers' matrices, and with `decay_tables` for every table too.
        batch_tokens: The most rows times length in a batch.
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

    vocab_size: int = 8000
    max_length: int = 256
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
    positions: Literal["sinusoidal", "sinusoidal_split", "relative", "rotary"] = "sinusoidal"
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

    optimizer: Literal["muon", "adam"] = "muon"
    learning_rate: float = 6e-3
    batch_tokens: int = 1600
    label_smoothing: Rate = 0.1
    word_dropout: Rate = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._warn_unless("positions", "relative", "relative_buckets", "relative_max_distance")
