"""The translator: an encoder and a decoder around one table of pieces."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np

import keras_attn as ka
from zoo.data.marian import MarianPieces
from zoo.data.parallel import ParallelText
from zoo.data.sentencepiece import SentencePieces
from zoo.data.subwords import Subwords
from zoo.errors import InputError
from zoo.model import ZooModel
from zoo.texts import as_texts
from zoo.translator import network, recipe, tasks
from zoo.translator.config import TranslatorConfig
from zoo.translator.tasks import Translation


@keras.saving.register_keras_serializable(package="keras_attn.zoo")
class Translator(ZooModel):
    """An encoder-decoder Transformer with its vocabulary, made by `from_corpus` or `zoo.load`.

    Called on `{"source_ids": (batch, length), "target_ids": (batch, target_length)}`, padded on the
    right with `config.pad_id`, it returns (batch, target_length, vocab_size) logits.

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
        self.embedding = network.embedding(config, self.dtype_policy)
        self.encoder = network.encoder(config, self.dtype_policy)
        self.decoder = network.decoder(config, self.dtype_policy)
        self.head = network.OutputHead(config, self.embedding, dtype=self.dtype_policy, name="head")
        self._generator = ka.Generator(
            self.embedding,
            self.decoder,
            encoder=[self.embedding, self.encoder],
            head=self.head,
            end_id=config.end_id,
            banned_ids=config.banned_ids,
            hide_padding=False,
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
        recipe.check_token_ids(config, len(tokenizer))
        if percentile is not None:
            max_length = recipe.length_at(percentile, corpus, tokenizer)
        if max_length is not None:
            config = config.replace(max_length=max_length)
        if "split_length" not in settings:
            config = config.replace(split_length=recipe.length_at(99.5, corpus, tokenizer))
        return cls(config.replace(vocab_size=len(tokenizer)), tokenizer)

    @property
    def tasks(self) -> tuple[str, ...]:
        return ("translate",)

    def build(self, input_shape: Any = None) -> None:
        if not self.embedding.built:
            shape = (None, None, self.config.dim)
            self.embedding.build((None, None))
            self.encoder.build(shape)
            self.decoder.build(shape, shape)
            self.head.build(shape)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if not isinstance(inputs, dict) or inputs.keys() != {"source_ids", "target_ids"}:
            raise InputError(
                'A translator is called on {"source_ids": ..., "target_ids": ...}. '
                "For text, use `translate`."
            )
        memory = self.encoder(self.embedding(inputs["source_ids"]))
        # T5 and Marian start from the padding id; what pads on the right is never seen anyway.
        visible = keras.ops.ones_like(inputs["target_ids"], "bool")
        target = self.embedding(inputs["target_ids"])
        return self.head(self.decoder(target, memory, padding_mask=visible))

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

        A blank text gives "". A text longer than the model is used to is translated in parts, and a
        translation that reaches `max_length` is cut; both come with a `DataWarning`.

        Args:
            texts: The sources.
            prefix: Put before each text, for models that are told their task.
            beam_size: 1 is greedy search.
            batch_size: The texts in a batch. It does not change the results. TensorFlow on a CPU
                works on two batches at once.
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

    def attention_maps(
        self, text: str, translation: str | None = None, *, prefix: str = "", beam_size: int = 4
    ) -> list[ka.AttentionMap]:
        """Every layer's attention while one text becomes `translation`, or else the model's own.

        A row of cross-attention is named by the token that it predicts, so that it shows the
        alignment. The decoder's own rows are named by the token that they read, one step earlier.
        """
        config, tokenizer = self.config, self.tokenizer
        if not isinstance(text, str) or not as_texts("text", text)[0].strip():
            raise InputError("`attention_maps` takes one text, which must not be blank.")
        (source,) = tokenizer.encode([prefix + text])
        if len(source) > config.max_length:
            raise InputError(
                f"The text has {len(source)} tokens; the limit is {config.max_length}."
            )
        if translation is None:
            best = tasks.Search(1, beam_size).run(self._generator, config.start_id, [source])[0][0]
            target = best.ids + [config.end_id] * best.ended
        else:
            (target,) = tokenizer.encode_targets(as_texts("translation", [translation]))
        read = [config.start_id, *target[:-1]]
        x = {"source_ids": np.array([source]), "target_ids": np.array([read])}
        maps = ka.attention_maps(self, x, tokenizer.pieces(source), tokenizer.pieces(read))
        predicted = {"queries": tokenizer.pieces(target)}
        return [dataclasses.replace(m, **predicted) if m.kind == "cross" else m for m in maps]

    def score(self, corpus: ParallelText, **options: Any) -> dict[str, float]:
        """sacreBLEU's default "bleu" and "chrf" on a corpus. `options` go to `translate`."""
        sources, references = zip(*corpus, strict=True)
        return tasks.corpus_scores(self.translate(sources, **options), references)

    def _batches(self, corpus: ParallelText, layout: dict[str, Any], training: bool) -> Any:
        hidden = self.config.word_dropout if training else 0.0
        return recipe.batches(corpus, self.tokenizer, self.config, hidden, **layout)

    def _recipe(self) -> dict[str, Any]:
        return recipe.compile_arguments(self.config, self.compute_dtype)

    def _read_tokenizer(self, files: Mapping[str, bytes]) -> Any:
        if SentencePieces.FILE in files:
            return SentencePieces(files[SentencePieces.FILE])
        return MarianPieces(files) if "source.spm" in files else Subwords.from_files(files)
