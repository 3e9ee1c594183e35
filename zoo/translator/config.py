"""The translator's settings, and its table of sizes."""

import dataclasses
from typing import Any

from zoo.errors import InputError, positive_int


@dataclasses.dataclass(frozen=True)
class TranslatorConfig:
    """The shape of a translator, and the recipe that trains it. The defaults are the small size.

    Attributes:
        vocab_size: The pieces in the one table that source, target and output share.
        max_length: The length limit in tokens, the end token included.
        norm_first: Norms come before each sublayer; the paper has them after.
        optimizer: "muon" (with Adam for the table, biases and norms) or "adam".
        learning_rate: The peak, reached after `warmup_steps`, from which it falls to 0.
        batch_tokens: The most rows times length in a batch.

    >>> zoo.TranslatorConfig.of_size("base", dropout=0.3).dim
    512
    """

    vocab_size: int = 8000
    max_length: int = 256
    encoder_layers: int = 4
    decoder_layers: int = 4
    dim: int = 128
    num_heads: int = 4
    ffn_dim: int = 256
    norm_first: bool = True
    dropout: float = 0.1

    optimizer: str = "muon"
    learning_rate: float = 6e-3
    warmup_steps: int = 150
    batch_tokens: int = 1600
    label_smoothing: float = 0.1

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if field.type is int:
                value = positive_int(field.name, getattr(self, field.name))
                object.__setattr__(self, field.name, value)
        for name in ("dropout", "label_smoothing"):
            if not 0 <= getattr(self, name) < 1:
                raise InputError(f"`{name}` must be from 0 to below 1, not {getattr(self, name)}.")
        if not self.learning_rate > 0:
            raise InputError(f"`learning_rate` must be above 0, not {self.learning_rate}.")
        if self.optimizer not in ("muon", "adam"):
            raise InputError(f'`optimizer` must be "muon" or "adam", not {self.optimizer!r}.')

    @classmethod
    def of_size(cls, size: str = "small", **changes: Any) -> "TranslatorConfig":
        """A row of the table ("tiny", "small", "base" or "big"), with any setting changed."""
        if size not in _SIZES:
            raise InputError(f"There is no size {size!r}. Choose from {', '.join(_SIZES)}.")
        return cls(**_SIZES[size]).replace(**changes)

    def replace(self, **changes: Any) -> "TranslatorConfig":
        """A copy with some settings changed."""
        names = [field.name for field in dataclasses.fields(self)]
        if unknown := sorted(changes.keys() - set(names)):
            raise InputError(f"A translator has no setting {unknown[0]!r}: {', '.join(names)}.")
        return dataclasses.replace(self, **changes)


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
_SIZES: dict[str, dict[str, Any]] = {
    "tiny": dict(vocab_size=2000, encoder_layers=2, decoder_layers=2, dim=64, ffn_dim=128),
    "small": {},
    "base": dict(_PAPER, dim=512, num_heads=8, ffn_dim=2048, dropout=0.1, learning_rate=7e-4),
    "big": dict(_PAPER, dim=1024, num_heads=16, ffn_dim=4096, dropout=0.3, learning_rate=5e-4),
}
