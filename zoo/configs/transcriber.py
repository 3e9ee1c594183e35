"""The settings of a speech recogniser."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from zoo.configs.base import Activation, Count, Rate
from zoo.configs.generation import GeneratingConfig
from zoo.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class TranscriberConfig(GeneratingConfig):
    """The shape of a speech recogniser, and its tokens. The default sizes are Whisper tiny's.

    Attributes:
        mel_bins: The frequencies in a frame of features. A frame is 10 ms.
        audio_length: The encoder's positions, of two frames each.
        max_length: The decoder's positions.
        languages, task_ids: The token of each language's code, and of "transcribe" and
            "translate". A model for English alone has neither.
        language, translates: The defaults of `transcribe`. Without a language, it is detected.
        no_timestamps_id: The token that turns times off. The one before it means "no speech",
            and those after it are the times of the encoder's positions.
        max_first_timestamp: The last position at which a window's first segment may start.
        banned_first_ids: The tokens that never start a window.
        vocab_size, dim: The number of tokens, and the width.
        encoder_layers, num_heads, ffn_dim: The encoder's sizes.
        decoder_layers, decoder_num_heads, decoder_ffn_dim: The decoder's.
        dropout, attention_dropout, ffn_dropout: The rates after each sublayer, on the attention
            weights, and inside the feed-forward.

    >>> zoo.TranscriberConfig(mel_bins=128).frames
    3000
    """

    _FIXED = ("encoder_layers", "decoder_layers", "num_heads", "decoder_num_heads")
    task: ClassVar[str] = "transcribe"

    family: str | None = "whisper"
    vocab_size: int = 51_865
    mel_bins: int = 80
    audio_length: int = 1500
    max_length: int = 448
    encoder_layers: int = 4
    decoder_layers: int = 4
    dim: int = 384
    num_heads: int = 6
    decoder_num_heads: int = 6
    ffn_dim: int = 1536
    decoder_ffn_dim: int = 1536
    activation: Activation = "gelu"
    dropout: Rate = 0.0
    attention_dropout: Rate = 0.0
    ffn_dropout: Rate = 0.0

    languages: Mapping[str, int] = dataclasses.field(default_factory=dict, hash=False, repr=False)
    task_ids: Mapping[str, int] = dataclasses.field(default_factory=dict, hash=False)
    language: str | None = None
    translates: bool = False
    no_timestamps_id: int | None = None
    max_first_timestamp: Count | None = None
    banned_first_ids: tuple[int, ...] = ()

    @property
    def depth(self) -> int:
        return self.encoder_layers

    @property
    def frames(self) -> int:
        """Those in the window that the model hears at once."""
        return 2 * self.audio_length

    @property
    def first_timestamp_id(self) -> int:
        if self.no_timestamps_id is None:
            raise InputError(
                "The checkpoint's generation_config.json has no `no_timestamps_token_id`. Replace "
                "that file with the one of the Whisper that it was tuned from."
            )
        return self.no_timestamps_id + 1

    def _with_head(self, task: str | None, labels: Any, changes: Mapping[str, Any]) -> Self:
        if task not in (None, self.task) or labels is not None:
            raise InputError(
                "A speech recogniser is loaded with no other `task`, and no `labels`. To "
                'translate, call `transcribe(audio, task="translate")`.'
            )
        return super()._with_head(task, labels, changes)
