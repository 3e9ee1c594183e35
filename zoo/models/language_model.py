"""The language model: a decoder that predicts each next token."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

import keras_attn as ka
from zoo import families
from zoo.configs.generation import Search
from zoo.configs.language_model import LanguageModelConfig
from zoo.data.documents import Documents
from zoo.data.parallel import ParallelText
from zoo.errors import InputError, positive_int, report
from zoo.files import PathLike
from zoo.models.base import ZooModel
from zoo.models.generating import generator_for
from zoo.models.language_layers import LanguageModelBackbone
from zoo.models.running import finite, map_by_length
from zoo.models.translator_layers import OutputHead
from zoo.processors import rows
from zoo.processors.subwords import Subwords
from zoo.processors.texts import as_texts
from zoo.tasks.engines import Prompt
from zoo.tasks.examples import language_corpus
from zoo.tasks.perplexity import LanguageTasks, pairs_are_chat
from zoo.training import language_batches, recipes
from zoo.training.batching import Batches, Layout

_TOKENS_AT_ONCE, _LOGITS_AT_ONCE = 4096, 256


@keras.saving.register_keras_serializable(package="keras_attn.zoo")
class LanguageModel(ZooModel, LanguageTasks):
    """A decoder-only Transformer with its vocabulary, made by `from_corpus` or `zoo.load`.

    Called on (batch, length) ids, or on `{"token_ids": ..., "padding_mask": ...}` with padding on
    either side, it returns (batch, length, vocab_size) logits for the next tokens. Packed rows have
    "segment_ids" in place of the mask.

    `fit` takes `Documents` or a list of texts. It also takes `ParallelText` of prompts and answers,
    and then the loss is on the answers alone.

    Args:
        config: The model's settings.
        tokenizer: Its vocabulary. Without one, the model takes only ids.

    >>> model = zoo.LanguageModel.from_corpus(["One, two, three."], size="tiny")
    >>> model.compile()  # doctest: +SKIP
    >>> model.fit(["One, two, three."], epochs=50)  # doctest: +SKIP
    >>> model.generate("One,")  # doctest: +SKIP
    ' two, three.'
    """

    _CONFIG = LanguageModelConfig
    _CORPORA = (Documents, ParallelText)

    def __init__(self, config: LanguageModelConfig, tokenizer: Any = None, **kwargs: Any) -> None:
        super().__init__(config, tokenizer, **kwargs)
        backbone = LanguageModelBackbone(config, dtype=self.dtype_policy)
        self._share_as_backbone(backbone)
        self.embedding, self.decoder = backbone.embedding, backbone.encoder
        self.head = OutputHead(config, self.embedding, dtype=self.dtype_policy, name="head")
        self._generator = generator_for(config, self.embedding, self.decoder, head=self.head)
        self._hidden = ka.InferenceFunction(lambda ids: backbone({"token_ids": ids}), [backbone])
        self._label_losses = ka.InferenceFunction(self._losses_of, [self.head])
        self.build()
        backbone.freeze(config.freeze)

    @classmethod
    def from_corpus(cls, corpus: Any, size: str = "small", **settings: Any) -> "LanguageModel":
        """An untrained GPT, with a vocabulary of byte pairs learned from `corpus`.

        Args:
            corpus: What `fit` takes.
            size: "tiny", "small" or "base".
            **settings: Any field of `LanguageModelConfig`. `dropout` sets the embeddings' rate too.

        >>> zoo.LanguageModel.from_corpus(zoo.Documents.from_files("text.txt"))  # doctest: +SKIP
        """
        corpus = corpus if isinstance(corpus, cls._CORPORA) else language_corpus(corpus, None)
        for name in settings.keys() & {"start_id", "end_id"}:
            raise InputError(f"A learned vocabulary has its own `{name}`. Leave it out.")
        rates = {"embedding_dropout": settings["dropout"]} if "dropout" in settings else {}
        config = LanguageModelConfig.of_size(size, **{**rates, **settings})
        texts = (
            corpus.texts()
            if isinstance(corpus, Documents)
            else (x for pair in corpus for x in pair)
        )
        tokenizer = Subwords.learn_byte_pairs(texts, config.vocab_size)
        return cls(config.replace(vocab_size=len(tokenizer)), tokenizer)

    def build(self, input_shape: Any = None) -> None:
        if not self.head.built:
            self.backbone.build()
            self.head.build((None, None, self.config.dim))

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        inputs = inputs if isinstance(inputs, Mapping) else {"token_ids": inputs}
        if not {"token_ids"} <= {*inputs} <= {"token_ids", "padding_mask", "segment_ids"}:
            raise InputError(
                'A language model is called on ids, or on {"token_ids": ..., "padding_mask": ...}. '
                "For text, use `generate`."
            )
        x, mask = self.backbone._embedded(inputs), self.backbone.compute_mask(inputs)
        return self.head(self.decoder(x, padding_mask=mask, segment_ids=inputs.get("segment_ids")))

    def prepare(self, texts: str | Iterable[str], length: int | None = None) -> Any:
        """The input of the model and of its `backbone`: a dict of (texts, length) arrays.

        They are as long as the longest text, or are cut and padded on the right to `length`.

        >>> zoo.load("distilbert/distilgpt2").prepare(["A dog", "Hello"])["token_ids"].shape
        (2, 2)
        """
        limit = self.config.max_length if length is None else positive_int("length", length)
        found = self.tokenizer.encode(as_texts("texts", texts))
        if cut := sum(len(ids) > limit for ids in found):
            report(f"{cut:,} of {len(found):,} text(s) were cut to {limit} tokens.")
        ids = rows.padded([row[:limit] or [self.config.start_id] for row in found], length)
        is_real = ids != rows.EMPTY
        return {"token_ids": np.where(is_real, ids, self.config.end_id), "padding_mask": is_real}

    def attention_maps(self, text: str) -> list[ka.AttentionMap]:
        """An `AttentionMap` of each layer, on one `text`.

        >>> zoo.load("distilbert/distilgpt2").attention_maps("A dog runs")[0].weights.shape
        (12, 3, 3)
        """
        if not isinstance(text, str) or not text.strip():
            raise InputError("`attention_maps` takes one text, which must not be blank.")
        ids = self.prepare(text)["token_ids"]
        return ka.attention_maps(self, ids, self.tokenizer.pieces(ids[0].tolist()))

    def save_pretrained(self, folder: PathLike) -> None:
        """Writes a folder that `transformers` reads, in the format of `config.family`.

        >>> model.save_pretrained("checkpoint/")  # doctest: +SKIP
        """
        families.of_config(self.config).write(self, folder)

    def _search(self, prompts: Sequence[Prompt], search: Search) -> list[list[ka.Hypothesis]]:
        ids, limits, _ = zip(*prompts, strict=True)
        return self._generator.beam_search(ids, max_length=limits, **search.beams, **search.rules)

    def _stream(
        self,
        prompts: Sequence[Prompt],
        search: Search,
        stop: Callable[[int, list[int]], bool],
        cache: Any,
        steps_at_once: int,
    ) -> Iterator[list[int | None]]:
        ids, limits, seeds = zip(*prompts, strict=True)
        options = {**search.sampling, **search.rules, "seed": seeds, "stop": stop, "cache": cache}
        return self._generator.stream(
            ids, max_length=limits, steps_at_once=steps_at_once, **options
        )

    def _new_cache(self) -> ka.PromptCache:
        return ka.PromptCache()

    def _token_losses(self, texts: Sequence[Sequence[int]], batch_size: int) -> list[np.ndarray]:
        def run(batch: list[Sequence[int]]) -> list[np.ndarray]:
            hidden = self._hidden(
                self._hidden.pad([x[:-1] for x in batch], 0, self.config.max_length)
            )
            vectors = np.concatenate(
                [x[: len(ids) - 1] for x, ids in zip(hidden, batch, strict=False)]
            )
            labels, losses = np.concatenate([ids[1:] for ids in batch]).astype("int32"), []
            for start in range(0, len(labels), _LOGITS_AT_ONCE):  # They are by far the largest.
                some = np.arange(start, min(len(labels), start + _LOGITS_AT_ONCE))
                padded = np.resize(some, self._label_losses.padded_size(len(some)))
                losses.append(self._label_losses(vectors[padded], labels[padded])[: len(some)])
            return np.split(
                finite(np.concatenate(losses)), np.cumsum([len(x) - 1 for x in batch])[:-1]
            )

        fitting = max(1, _TOKENS_AT_ONCE // max(map(len, texts), default=1))
        return map_by_length(run, texts, min(positive_int("batch_size", batch_size), fitting), len)

    def _losses_of(self, vectors: Any, labels: Any) -> Any:
        logits = self.head(ops.reshape(vectors, (1, -1, self.config.dim)))[0]
        return ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)

    def _batches(self, corpus: Documents | ParallelText, layout: Layout, training: bool) -> Batches:
        return language_batches.batches(
            corpus, self.tokenizer, self.config, pairs_are_chat(self), layout
        )

    @property
    def _takes_packed_rows(self) -> bool:
        return type(self).call is LanguageModel.call

    def _corpus(self, x: Any, y: Any = None) -> Any:
        first = x[0] if isinstance(x, list) and x else None
        message = first[0] if isinstance(first, list) and first else first
        if isinstance(message, Mapping) and "role" in message:
            raise InputError("Give (prompt, answer) pairs, not messages. Each becomes one turn.")
        return super()._corpus(x, y)

    def _as_corpus(self, x: Any, y: Any) -> Any:
        return language_corpus(x, y)

    def _predicted(self, x: Any, batch_size: int | None, **kwargs: Any) -> Any:
        return np.array(self.generate(as_texts("x", x), batch_size=batch_size or 32), object)

    @property
    def _token_weights(self) -> list[keras.Variable]:
        return [self.embedding.table, self.head.embedding.table]

    def _recipe(self, config: LanguageModelConfig) -> dict[str, Any]:
        return recipes.for_language_model(config, self.compute_dtype)
