"""The translator: an encoder and a decoder around one table of pieces."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras

import keras_attn as ka
from zoo.data.batching import needs_fixed_shapes
from zoo.data.parallel import ParallelText
from zoo.data.sentencepiece import END_ID, PAD_ID, START_ID, UNKNOWN_ID, SentencePieces
from zoo.errors import InputError
from zoo.model import ZooModel
from zoo.texts import as_texts
from zoo.translator import recipe, tasks
from zoo.translator.config import TranslatorConfig
from zoo.translator.tasks import Translation

_VOCABULARY_FILE = "sentencepiece.model"


@keras.saving.register_keras_serializable(package="keras_attn.zoo")
class Translator(ZooModel):
    """An encoder-decoder Transformer that carries its vocabulary. Start with `from_corpus`.

    Called on `{"source_ids": (batch, length), "target_ids": (batch, target_length)}`, padded with
    0, it returns (batch, target_length, vocab_size) logits for each next token.

    >>> corpus = zoo.ParallelText([("one", "eins"), ("two", "zwei")])
    >>> model = zoo.Translator.from_corpus(corpus, size="tiny")
    >>> model.compile()  # doctest: +SKIP
    >>> model.fit(corpus, epochs=50)  # doctest: +SKIP
    >>> model.translate("two")  # doctest: +SKIP
    'zwei'
    """

    def __init__(self, config: TranslatorConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        self._tokenizer: SentencePieces | None = None
        self.embedding = ka.TokenEmbedding(
            config.vocab_size,
            config.dim,
            "sinusoidal",
            dropout=config.dropout,
            dtype=self.dtype_policy,
            name="embedding",
        )
        shared: dict[str, Any] = {
            "num_heads": config.num_heads,
            "ffn_dim": config.ffn_dim,
            "dropout": config.dropout,
            "norm_first": config.norm_first,
            "dtype": self.dtype_policy,
        }
        self.encoder = ka.Encoder(config.encoder_layers, **shared, name="encoder")
        self.decoder = ka.Decoder(config.decoder_layers, **shared, name="decoder")
        self._generator = ka.Generator(
            self.embedding,
            self.decoder,
            encoder=[self.embedding, self.encoder],
            end_id=END_ID,
            banned_ids=(PAD_ID, UNKNOWN_ID, START_ID),
        )
        self.build()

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
        """
        if not isinstance(corpus, ParallelText):
            raise InputError("`corpus` must be a `zoo.ParallelText`, as in `ParallelText(pairs)`.")
        config = TranslatorConfig.of_size(size, **settings)
        percentile = recipe.parse_percentile(max_length) if isinstance(max_length, str) else None
        tokenizer = SentencePieces.learn(
            (text for pair in corpus for text in pair), config.vocab_size
        )
        if percentile is not None:
            max_length = recipe.length_at(percentile, corpus, tokenizer)
        if max_length is not None:
            config = config.replace(max_length=max_length)
        model = cls(config.replace(vocab_size=len(tokenizer)))
        model._tokenizer = tokenizer
        return model

    @property
    def tokenizer(self) -> SentencePieces:
        """`encode(texts)` gives ids with the end token; `decode(ids)` gives one text."""
        if self._tokenizer is None:
            raise InputError(
                "This translator has no vocabulary. Make it with `Translator.from_corpus` or "
                "`zoo.load`."
            )
        return self._tokenizer

    def build(self, input_shape: Any = None) -> None:
        if not self.embedding.built:
            shape = (None, None, self.config.dim)
            self.embedding.build((None, None))
            self.encoder.build(shape)
            self.decoder.build(shape, shape)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if not isinstance(inputs, dict) or inputs.keys() != {"source_ids", "target_ids"}:
            raise InputError(
                'A translator is called on {"source_ids": ..., "target_ids": ...}. '
                "For text, use `translate`."
            )
        memory = self.encoder(self.embedding(inputs["source_ids"]))
        return self.embedding.logits(self.decoder(self.embedding(inputs["target_ids"]), memory))

    def translate(
        self,
        texts: str | Iterable[str],
        prefix: str = "",
        *,
        beam_size: int = 4,
        batch_size: int = 32,
        length_penalty: float = 1.0,
        max_length: int | None = None,
    ) -> Any:
        """Translates a list of texts into a list in the same order, or one text into one.

        A blank text gives "". A text over the model's length limit is translated in parts, and a
        translation that reaches `max_length` is cut; both come with a `DataWarning`.

        Args:
            texts: The sources.
            prefix: Put before each text, for models that are told their task.
            beam_size: 1 is greedy search.
            batch_size: How many texts to translate at once. It does not change the results.
            length_penalty: Higher favours longer translations in beam search.
            max_length: The most tokens in a translation; by default twice the source's, and 16.
        """
        ranked = self.candidates(
            as_texts("texts", texts),
            prefix,
            n_best=1,
            beam_size=beam_size,
            batch_size=batch_size,
            length_penalty=length_penalty,
            max_length=max_length,
        )
        best = [candidates[0].text for candidates in ranked]
        return best[0] if isinstance(texts, str) else best

    def candidates(
        self, texts: str | Iterable[str], prefix: str = "", *, n_best: int = 4, **options: Any
    ) -> Any:
        """For each text, up to `n_best` translations with `.text` and `.score`, best first.

        The other arguments are those of `translate`.
        """
        search = tasks.Search(n_best=n_best, **{"beam_size": max(4, n_best), **options})
        ranked: list[list[Translation]] = tasks.translate(
            self._generator, self.tokenizer, self.config, as_texts("texts", texts), prefix, search
        )
        return ranked[0] if isinstance(texts, str) else ranked

    def score(self, corpus: ParallelText, **options: Any) -> dict[str, float]:
        """sacreBLEU's default "bleu" and "chrf" on a corpus. `options` go to `translate`."""
        sources, references = zip(*corpus, strict=True)
        return tasks.corpus_scores(self.translate(sources, **options), references)

    def batches(self, corpus: ParallelText, shuffle: bool = True) -> Any:
        """`corpus` as length-sorted (inputs, labels) batches: on TensorFlow, a `tf.data.Dataset`.

        Pairs over the length limit or with a blank side are left out, with a `DataWarning`.
        """
        return recipe.batches(
            corpus, self.tokenizer, self.config, shuffle, needs_fixed_shapes(self)
        )

    def _recipe(self) -> dict[str, Any]:
        return recipe.compile_arguments(self.config)

    def _is_corpus(self, data: Any) -> bool:
        return isinstance(data, ParallelText)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "config": dataclasses.asdict(self.config)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Translator":
        return cls(**{**config, "config": TranslatorConfig(**config["config"])})

    def save_assets(self, dir_path: str) -> None:
        if self._tokenizer is not None:
            Path(dir_path, _VOCABULARY_FILE).write_bytes(self._tokenizer.serialized)

    def load_assets(self, dir_path: str | None) -> None:
        if dir_path and (path := Path(dir_path, _VOCABULARY_FILE)).exists():
            self._tokenizer = SentencePieces(path.read_bytes())
