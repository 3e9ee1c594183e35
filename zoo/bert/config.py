"""An encoder's settings, and its table of sizes."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from zoo.config import Config, Count, Rate
from zoo.errors import InputError

Task = Literal["embed", "classify", "regress", "choose", "tag", "answer", "fill"]


def _size(layers: int, dim: int) -> dict[str, Any]:
    return {"num_layers": layers, "dim": dim, "num_heads": dim // 64, "ffn_dim": 4 * dim}


@dataclasses.dataclass(frozen=True, kw_only=True)
class BertConfig(Config):
    """The shape of an encoder, its head, and the recipe that trains it. The defaults are BERT-base.

    `of_size` gives "tiny", "mini", "small", "medium", "base" or "large".

    Attributes:
        family: Decides the checkpoint's names, how positions count, and the pooler's activation.
        max_length: The most tokens in one row. Longer text is cut, or read in windows.
        task: The head. "embed" is none.
        labels: The names of a "classify" or "tag" head's outputs.
        multi_label: Each label has its own probability.
        pooler: The dense layer on the first token.
        next_sentence: A "fill" head also has the next-sentence classifier.
        new_head: The head was made for this model, and did not come from a checkpoint.
        pooling, normalize, lowercase, strip: How `embed` makes one vector of a text.
        batch_size, batch_tokens: The most rows, and the most rows times length, in a batch.

    >>> zoo.BertConfig.of_size("tiny", task="classify", labels=["no", "yes"]).labels
    ('no', 'yes')
    """

    _SIZES: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "tiny": _size(2, 128),
        "mini": _size(4, 256),
        "small": _size(4, 512),
        "medium": _size(8, 512),
        "base": _size(12, 768),
        "large": _size(24, 1024),
    }

    family: Literal["bert", "distilbert", "roberta", "xlm-roberta"] = "bert"
    vocab_size: int = 30_522
    num_positions: int = 512
    num_segments: Count = 2
    pad_id: Count = 0
    max_length: int = 512
    num_layers: int = 12
    dim: int = 768
    num_heads: int = 12
    ffn_dim: int = 3072
    activation: str = "gelu"
    epsilon: float = 1e-12
    dropout: Rate = 0.1
    attention_dropout: Rate = 0.1
    head_dropout: Rate = 0.1

    task: Task = "embed"
    labels: tuple[str, ...] = ()
    multi_label: bool = False
    pooler: bool = True
    next_sentence: bool = False
    new_head: bool = False
    pooling: Literal["mean", "cls", "max", "mean_sqrt_len"] = "mean"
    normalize: bool = False
    lowercase: bool = False
    strip: bool = False

    learning_rate: float = 5e-5
    warmup_steps: int = 100
    batch_size: int = 32
    batch_tokens: int = 4096

    def __post_init__(self) -> None:
        super().__post_init__()
        self._warn_unless("task", "classify", "multi_label")
        if self.task in ("classify", "tag") and not self.labels:
            raise InputError(f"A {self.task} head needs the names of its `labels`.")
        if self.task not in ("classify", "tag") and self.labels:
            raise InputError(f"`labels` are for the tasks classify and tag, not for {self.task}.")
        if len(set(self.labels)) != len(self.labels):
            raise InputError(f"`labels` must all differ: {list(self.labels)}.")
        if self.uses_pooler and not self.pooler:
            raise InputError(f"This {self.task} head needs the `pooler`.")
        usable = self.num_positions - self.first_position
        if not 6 <= self.max_length <= usable:
            raise InputError(f"`max_length` must be from 6 to {usable}, not {self.max_length}.")

    @property
    def is_roberta(self) -> bool:
        return self.family.endswith("roberta")

    @property
    def first_position(self) -> int:
        """RoBERTa counts from just past its padding id."""
        return self.pad_id + 1 if self.is_roberta else 0

    @property
    def uses_pooler(self) -> bool:
        return self.task in ("classify", "regress", "choose") or self.next_sentence
