"""The speech recogniser."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import keras
import numpy as np
from keras import ops

import keras_attn as ka
from zoo import families
from zoo.configs.generation import Search
from zoo.configs.transcriber import TranscriberConfig
from zoo.errors import InputError, report
from zoo.files import PathLike
from zoo.models.base import ZooModel
from zoo.models.running import finite, map_by_length
from zoo.models.timestamps import timestamp_rule
from zoo.models.transcriber_layers import TranscriberBackbone, stack_parts
from zoo.processors.audio import RATE, is_one
from zoo.processors.spectrograms import HOP
from zoo.tasks.engines import Prompt
from zoo.tasks.transcribe import Recording, Transcribing

_MOST_COLUMNS = 150  # Of sound, in an attention map.


@keras.saving.register_keras_serializable(package="keras_attn.zoo")
class Transcriber(ZooModel, Transcribing):
    """An encoder-decoder from sound to text, made by `zoo.load`.

    Called on a dict of (batch, frames, mel_bins) "features" from `prepare` and (batch, length)
    "token_ids", it returns (batch, length, vocab_size) logits for the next tokens.

    Args:
        config: The model's settings.
        tokenizer: Its vocabulary. Without one, the model takes only ids.

    >>> config = zoo.TranscriberConfig(vocab_size=9, dim=12, encoder_layers=1, decoder_layers=1)
    >>> model = zoo.Transcriber(config)
    >>> features = model.prepare(np.zeros(8000), sample_rate=8000)
    >>> tuple(model({"features": features, "token_ids": np.array([[1, 2]])}).shape)
    (1, 2, 9)
    """

    _CONFIG = TranscriberConfig
    _CORPORA = ()

    def __init__(self, config: TranscriberConfig, tokenizer: Any = None, **kwargs: Any) -> None:
        super().__init__(config, tokenizer, **kwargs)
        dtype = self.dtype_policy
        self.backbone = TranscriberBackbone(config, dtype=dtype)
        self.embedding = ka.TokenEmbedding(
            config.vocab_size,
            config.dim,
            ka.LearnedPositions(config.max_length),
            scale=False,
            pad_id=None,
            dropout=config.dropout,
            dtype=dtype,
            name="embedding",
        )
        parts = stack_parts(
            config, config.decoder_num_heads, config.decoder_ffn_dim, config.max_length
        )
        self.decoder = ka.Decoder(config.decoder_layers, **parts, dtype=dtype, name="decoder")
        self.build()
        self.backbone.freeze(config.freeze)
        self._encode = ka.InferenceFunction(self._context_of, [self.backbone])
        self._detect = ka.InferenceFunction(self._after_start_of, [self.embedding, self.decoder])
        self._generator = ka.Generator(
            self.embedding,
            self.decoder,
            encoder=[keras.layers.Identity(dtype=dtype)],  # The sources are encoded already.
            end_id=[config.end_id, *config.other_end_ids],
            banned_ids=config.banned_ids,
            rule=functools.partial(timestamp_rule, config),
        )

    def build(self, input_shape: Any = None) -> None:
        if not self.decoder.built:
            self.backbone.build()
            self.embedding.build((None, None))
            self.decoder.build(*[(None, None, self.config.dim)] * 2)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if not isinstance(inputs, Mapping) or inputs.keys() != {"features", "token_ids"}:
            raise InputError(
                'A speech recogniser is called on {"features": ..., "token_ids": ...}. For audio, '
                "use `transcribe`."
            )
        return self._logits(inputs["token_ids"], self.backbone(inputs["features"]))

    def prepare(self, audio: Any, sample_rate: int | None = None) -> np.ndarray:
        """(recordings, frames, mel_bins) log-mel features: the first window of each.

        `audio` and `sample_rate` are as in `transcribe`.

        >>> zoo.load("openai/whisper-tiny").prepare(np.zeros(16_000), sample_rate=16_000).shape
        (1, 3000, 80)
        """
        each = enumerate([audio] if is_one(audio) else audio)
        windows = [self._one_window(x, sample_rate, index).window() for index, x in each]
        return np.reshape(windows, (-1, self.config.frames, self.config.mel_bins))

    def attention_maps(self, audio: Any, sample_rate: int | None = None) -> list[ka.AttentionMap]:
        """Every layer's attention on the first window of one recording, and on its transcript.

        Neighbouring frames are joined into at most 150, named by their time. The silence that
        fills the window is left out, so a query's weights may add up to less than 1. A row of
        cross-attention is named by the token that it predicts.

        `audio` and `sample_rate` are as in `transcribe`.

        >>> ka.plots.alignment(model.attention_maps("talk.flac"))  # doctest: +SKIP
        """
        if not is_one(audio):
            raise InputError("`attention_maps` takes one recording, not a list.")
        recording = self._one_window(audio, sample_rate, 0)
        if not (length := min(recording.frames // 2, self.config.audio_length)):
            raise InputError(f"{recording.name} is empty, so there is no attention to show.")
        starts = np.arange(0, length, -(-length // _MOST_COLUMNS))
        times = [f"{2 * start * HOP / RATE:.2f} s" for start in starts]

        ids = self._first_tokens(recording)
        pieces = self.tokenizer.pieces(ids)

        def joined(one: ka.AttentionMap) -> ka.AttentionMap:
            weights, queries = np.add.reduceat(one.weights[..., :length], starts, 2), pieces[1:]
            if one.kind == "encoder":
                sizes = np.diff(starts, append=length).astype("float32")[:, None]
                weights, queries = np.add.reduceat(weights[:, :length], starts, 1) / sizes, times
            return dataclasses.replace(one, weights=weights, queries=queries, keys=times)

        maps = []
        encoder: Any = self.backbone.encoder
        x = self.backbone._embedded(recording.window()[None])
        for layer, block in enumerate(encoder.blocks):  # All at once would take gigabytes.
            maps.append(dataclasses.replace(joined(*ka.attention_maps(block, x)), layer=layer))
            x = ops.stop_gradient(block(x))
        read, context = self.embedding(np.array([ids[:-1]])), encoder.final_norm(x)
        found = ka.attention_maps(self.decoder, read, None, pieces[:-1], context=context)
        return [*maps, *(joined(one) if one.kind == "cross" else one for one in found)]

    def save_pretrained(self, folder: PathLike) -> None:
        """Writes a folder that `transformers` reads, with its processor.

        >>> model.save_pretrained("checkpoint/")  # doctest: +SKIP
        """
        families.of_config(self.config).write(self, folder)

    def _cannot_train(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported for speech."""
        raise InputError(
            "A speech recogniser is not trained or scored here; it can `transcribe`. To train on "
            "sound, put its `backbone` into a Keras model of your own."
        )

    fit = evaluate = score = add_tokens = _batches = _cannot_train

    def _recipe(self, config: TranscriberConfig) -> dict[str, Any]:
        return {"optimizer": "adam", "loss": None, "metrics": None}

    def _one_window(self, audio: Any, sample_rate: int | None, index: int) -> Recording:
        recording, most = Recording(self.config, audio, sample_rate, index), self.config.frames
        if recording.frames > most:
            report(f"{recording.name} was cut to its first {most * HOP / RATE:g} s.")
        return recording

    def _logits(self, ids: Any, context: Any) -> Any:
        return self.embedding.logits(self.decoder(self.embedding(ids), context))

    def _context_of(self, window: Any) -> Any:
        features = ops.reshape(window, (1, self.config.frames, self.config.mel_bins))
        return ops.cast(self.backbone(features)[0], "float32")

    def _after_start_of(self, context: Any) -> Any:
        context = ops.reshape(context, (1, self.config.audio_length, self.config.dim))
        logits = self._logits(ops.full((1, 1), self.config.start_id, "int32"), context)
        return ops.softmax(ops.cast(logits[0, 0], "float32"))

    def _contexts(self, windows: Sequence[np.ndarray]) -> list[np.ndarray]:
        """One at a time: a window is work enough, and its attention scores are large."""
        return map_by_length(lambda one: [self._encode(*one)], windows, 1, len)

    def _language(self, context: np.ndarray) -> str:
        languages, probabilities = self.config.languages, finite(self._detect(context))
        return max(languages, key=lambda code: probabilities[languages[code]])

    def _no_speech(self, context: np.ndarray) -> float:
        return float(finite(self._detect(context))[self.config.first_timestamp_id - 2])

    def _search(
        self, contexts: Sequence[np.ndarray], prompts: Sequence[Prompt], search: Search
    ) -> list[ka.Hypothesis]:
        ids, limits, seeds = zip(*prompts, strict=True)
        generator, sources = self._generator, np.stack(contexts)
        rules = {"max_length": limits, **search.rules}
        if search.temperature:
            return generator.sample(ids, sources, seed=seeds, **search.sampling, **rules)
        if search.beam_size > 1:
            return [x[0] for x in generator.beam_search(ids, sources, **search.beams, **rules)]
        return generator.greedy_search(ids, sources, **rules)

    def _predicted(self, x: Any, batch_size: int | None, **kwargs: Any) -> Any:
        found = self.transcribe([x] if is_one(x) else x, batch_size=batch_size or 8)
        return np.array([one.text for one in found], object)
