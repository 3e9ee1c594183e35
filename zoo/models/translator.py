"""The translator: an encoder and a decoder that share one embedding."""

import dataclasses
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Self

import keras
import numpy as np

import keras_attn as ka
from zoo import families
from zoo.configs.generation import Search
from zoo.configs.translator import TranslatorConfig
from zoo.data.parallel import ParallelText
from zoo.errors import InputError, positive_int, report
from zoo.files import PathLike
from zoo.models import translator_layers as network
from zoo.models.base import ZooModel
from zoo.models.generating import generator_for
from zoo.models.running import map_by_length
from zoo.processors import rows
from zoo.processors.sentencepiece import SentencePieces
from zoo.processors.texts import as_texts
from zoo.tasks.engines import Prompt
from zoo.tasks.examples import pair_corpus
from zoo.tasks.translate import Translating, search_for, translated
from zoo.training import pair_batches, recipes
from zoo.training.batching import Batches, Layout

_LONGEST_SENTENCE = 100  # In tokens.
_IDS, _SEGMENTS = {"source_ids", "target_ids"}, {"source_segment_ids", "target_segment_ids"}


@keras.saving.register_keras_serializable(package="keras_attn.zoo")
class Translator(ZooModel, Translating):
    """An encoder-decoder Transformer with its vocabulary, made by `from_corpus` or `zoo.load`.

    Called on `{"source_ids": (batch, length), "target_ids": (batch, target_length)}`, padded on the
    right with `config.pad_id`, it returns (batch, target_length, vocab_size) logits. Packed
    rows also have "source_segment_ids" and "target_segment_ids", which number each row's pairs.

    Args:
        config: The model's settings.
        tokenizer: Its vocabulary. Without one, the model takes only ids.

    >>> corpus = zoo.ParallelText([("one", "eins"), ("two", "zwei")])
    >>> model = zoo.Translator.from_corpus(corpus, size="tiny")
    >>> model.compile()  # doctest: +SKIP
    >>> model.fit(corpus, epochs=50)  # doctest: +SKIP
    >>> model.translate("two")  # doctest: +SKIP
    'zwei'
    """

    _CONFIG = TranslatorConfig
    _CORPORA = (ParallelText,)

    def __init__(self, config: TranslatorConfig, tokenizer: Any = None, **kwargs: Any) -> None:
        super().__init__(config, tokenizer, **kwargs)
        backbone = network.TranslatorBackbone(config, dtype=self.dtype_policy)
        self._share_as_backbone(backbone)
        self.embedding, self.encoder = backbone.embedding, backbone.encoder
        self.decoder = network.decoder(config, self.dtype_policy)
        self.head = network.OutputHead(config, self.embedding, dtype=self.dtype_policy, name="head")
        if config.positions == "learned":
            self.encoder_input = backbone.encoder_input
            self.decoder_input = network.StackInput(
                config, self.embedding, dtype=self.dtype_policy, name="decoder_input"
            )
        source, target = self._inputs
        self._generator = generator_for(
            config, target, self.decoder, encoder=[source, self.encoder], head=self.head
        )
        self.build()
        backbone.build()
        backbone.freeze(config.freeze)

    @classmethod
    def from_corpus(
        cls,
        corpus: ParallelText,
        size: str = "small",
        *,
        max_length: int | str | None = None,
        **settings: Any,
    ) -> "Translator":
        """An untrained translator, with a vocabulary learned from both sides of `corpus`.

        Args:
            corpus: The training text.
            size: "tiny", "small", "base" or "big".
            max_length: The length limit: tokens, or a percentile of the corpus such as "99%".
            **settings: Any other field of `TranslatorConfig`.

        >>> corpus = zoo.ParallelText.from_files("train.en", "train.de")  # doctest: +SKIP
        >>> model = zoo.Translator.from_corpus(corpus, "small", max_length="99%")  # doctest: +SKIP
        """
        if not isinstance(corpus, ParallelText):
            raise InputError("`corpus` must be a `zoo.ParallelText(pairs)`, or its `from_frame`.")
        config = TranslatorConfig.of_size(size, **settings)
        percentile = (
            pair_batches.parse_percentile(max_length) if isinstance(max_length, str) else None
        )
        tokenizer = SentencePieces.learn(
            (text for pair in corpus for text in pair), config.vocab_size
        )
        pair_batches.check_token_ids(config, len(tokenizer))
        if percentile is not None:
            max_length = pair_batches.length_at(percentile, corpus, tokenizer)
        if max_length is not None:
            config = config.replace(max_length=max_length)
        if "split_length" not in settings:
            usual = pair_batches.length_at(99.5, pair_batches.sample(corpus), tokenizer)
            config = config.replace(split_length=usual)
        if "by_sentence" not in settings:
            config = config.replace(by_sentence=pair_batches.has_single_sentences(corpus))
        return cls(config.replace(vocab_size=len(tokenizer)), tokenizer)

    @property
    def _inputs(self) -> tuple[Any, Any]:
        """The layers that embed the sources and the targets."""
        if self.config.positions == "learned":
            return self.encoder_input, self.decoder_input
        return self.embedding, self.embedding

    def build(self, input_shape: Any = None) -> None:
        if not self.embedding.built:
            shape = (None, None, self.config.dim)
            self.embedding.build((None, None))
            for layer in {*self._inputs} - {self.embedding}:
                layer.build()
            self.encoder.build(shape)
            self.decoder.build(shape, shape)
            self.head.build(shape)
            network.halve_matmuls(self.encoder, self.decoder, dtype=self.dtype_policy)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if not isinstance(inputs, dict) or inputs.keys() not in (_IDS, _IDS | _SEGMENTS):
            raise InputError(
                'A translator is called on {"source_ids": ..., "target_ids": ...}; packed rows '
                'have "source_segment_ids" and "target_segment_ids" too. For text, use `translate`.'
            )
        sources, targets = inputs.get("source_segment_ids"), inputs.get("target_segment_ids")
        real = ka.padding_mask(inputs["source_ids"], self.config.pad_id)
        source = _embedded(self._inputs[0], inputs["source_ids"], sources)
        hidden = self.decoder(
            _embedded(self._inputs[1], inputs["target_ids"], targets),
            self.encoder(source, padding_mask=real, segment_ids=sources),
            # T5 and Marian start from the padding id; what pads on the right is never seen anyway.
            padding_mask=keras.ops.ones_like(inputs["target_ids"], "bool"),
            segment_ids=targets,
            context_mask=real,
            cross_attention_mask=None if targets is None else ka.segment_mask(targets, sources),
        )
        return self.head(hidden)

    def prepare(self, texts: str | Iterable[str], length: int | None = None) -> Any:
        """The input of the `backbone`, always a batch: the texts after `config.prefix`.

        It is a dict of (texts, length) arrays. They are as long as the longest text, or are cut and
        padded to `length`.

        >>> zoo.load("google-t5/t5-small").prepare(["A dog."], length=8)["token_ids"].shape
        (1, 8)
        """
        config, items = self.config, as_texts("texts", texts)
        limit = config.max_length if length is None else positive_int("length", length)
        found = self.tokenizer.encode(
            [config.prefix + x.removeprefix(config.prefix) for x in items]
        )
        if cut := sum(len(ids) > limit for ids in found):
            report(f"{cut:,} of {len(found):,} text(s) were cut to {limit} tokens.")
        ids = rows.padded([rows.cut_before_end(row, limit) for row in found], length)
        is_real = ids != rows.EMPTY
        return {"token_ids": np.where(is_real, ids, config.pad_id), "padding_mask": is_real}

    def fit(self, *args: Any, prefix: str | None = None, **kwargs: Any) -> Any:
        """As `Bert.fit`. A `prefix` becomes the model's own, as if given to `zoo.load`.

        >>> model.fit(articles, summaries, prefix="summarize: ", epochs=3)  # doctest: +SKIP
        """
        if prefix is not None:
            self.config = self.config.replace(prefix=prefix)
        return super().fit(*args, **kwargs)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Format 1 lacks `by_sentence`. It is known for Marian, and after short training texts."""
        settings = config["config"]
        is_short = 0 < (settings.get("split_length") or 0) <= _LONGEST_SENTENCE
        by_sentence = is_short or settings.get("positions") == "sinusoidal_split" or None
        return super().from_config({**config, "config": {"by_sentence": by_sentence, **settings}})

    def _search(self, prompts: Sequence[Prompt], search: Search) -> list[list[ka.Hypothesis]]:
        config, generator, offset = self.config, self._generator, self.config.length_offset
        most = self._inputs[1].max_length or sys.maxsize
        if (search.max_length or 0) > most:
            raise InputError(f"The model writes up to {most:,} tokens, not {search.max_length:,}.")

        def penalised(one: ka.Hypothesis) -> list[ka.Hypothesis]:
            length = (offset + len(one.ids) + one.ended) / (offset + 1)
            return [one._replace(score=one.score / length**search.length_penalty)]

        def run(batch: list[Prompt]) -> list[list[ka.Hypothesis]]:
            sources, limits, seeds = zip(*batch, strict=True)
            starts, limits = [[config.start_id]] * len(batch), tuple(min(x, most) for x in limits)
            options = {"max_length": limits, **search.rules}
            if search.beam_size > 1:
                found = generator.beam_search(
                    starts, sources, length_offset=offset, **search.beams, **options
                )
            elif search.temperature:
                options |= {"seed": seeds, **search.sampling}
                found = [*map(penalised, generator.sample(starts, sources, **options))]
            else:
                found = [*map(penalised, generator.greedy_search(starts, sources, **options))]
            if not config.forces_end:
                return found
            # An end that the limit has forced is a cut too.
            return [
                [x._replace(ended=len(x.ids) + 1 < n) for x in row]
                for row, n in zip(found, limits, strict=True)
            ]

        return map_by_length(run, prompts, search.batch_size, lambda prompt: len(prompt.ids))

    def attention_maps(
        self,
        text: str,
        translation: str | None = None,
        *,
        prefix: str | None = None,
        beam_size: int | None = None,
    ) -> list[ka.AttentionMap]:
        """Every layer's attention while one text becomes `translation`, or else the model's own.

        A row of cross-attention is named by the token that it predicts, so that it shows the
        alignment. The decoder's own rows are named by the token that they read, one step earlier.

        `prefix` and `beam_size` are as in `translate`.

        >>> model = zoo.load("google-t5/t5-small", prefix="translate English to German: ")
        >>> figure = ka.plots.alignment(model.attention_maps("A dog runs.", "Ein Hund rennt."))
        """
        config, tokenizer = self.config, self.tokenizer
        if not isinstance(text, str) or not as_texts("text", text)[0].strip():
            raise InputError("`attention_maps` takes one text, which must not be blank.")
        (source,) = tokenizer.encode([(config.prefix if prefix is None else prefix) + text])
        if len(source) > config.max_length:
            raise InputError(
                f"The text has {len(source)} tokens; the limit is {config.max_length}."
            )
        if translation is None:
            best = translated(self, [source], search_for(config, 1, beam_size))[0][0]
            target = best.ids + [config.end_id] * best.ended
        else:
            (target,) = tokenizer.encode_targets(as_texts("translation", [translation]))
        read = [config.start_id, *target[:-1]]
        x = {"source_ids": np.array([source]), "target_ids": np.array([read])}
        maps = ka.attention_maps(self, x, tokenizer.pieces(source), tokenizer.pieces(read))
        predicted = {"queries": tokenizer.pieces(target)}
        return [dataclasses.replace(m, **predicted) if m.kind == "cross" else m for m in maps]

    def save_pretrained(self, folder: PathLike) -> None:
        """Writes a model of a known `config.family` as a folder that `transformers` reads.

        >>> model.save_pretrained("checkpoint/")  # doctest: +SKIP
        """
        if self.config.family is None:
            raise InputError(
                "This translator has no checkpoint format; use `save`. If it is a T5 or a Marian, "
                'load it with `family="t5"` or `family="marian"`.'
            )
        families.of_config(self.config).write(self, folder)

    def _batches(self, corpus: ParallelText, layout: Layout, training: bool) -> Batches:
        word_dropout = self.config.word_dropout if training else 0.0
        return pair_batches.batches(corpus, self.tokenizer, self.config, word_dropout, layout)

    @property
    def _takes_packed_rows(self) -> bool:
        return type(self).call is Translator.call

    def _as_corpus(self, x: Any, y: Any) -> ParallelText:
        return pair_corpus(x, y)

    def _predicted(self, x: Any, batch_size: int | None, **kwargs: Any) -> Any:
        return np.array(self.translate(as_texts("x", x), batch_size=batch_size or 32), object)

    @property
    def _token_weights(self) -> list[keras.Variable]:
        bias = [self.head.bias] if self.config.output_bias else []
        return [self.embedding.table, self.head.embedding.table, *bias]

    def _recipe(self, config: TranslatorConfig) -> dict[str, Any]:
        return recipes.for_translator(config, self.compute_dtype)


def _embedded(layer: Any, ids: Any, segments: Any) -> Any:
    """Absolute positions restart with each packed sentence. Relative ones need not."""
    if segments is None or layer.positions is None:
        return layer(ids)
    positions = ka.segment_positions(segments)
    if layer.max_length is not None:  # The padding may be longer than any sentence.
        positions = keras.ops.minimum(positions, layer.max_length - 1)
    return layer(ids, positions=positions)
