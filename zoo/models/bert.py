"""A BERT-style encoder with one task head."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

import keras_attn as ka
from zoo import families
from zoo.configs.bert import BertConfig
from zoo.data.documents import Documents
from zoo.errors import InputError, report
from zoo.files import PathLike
from zoo.models import bert_layers as network
from zoo.models.base import ZooModel
from zoo.models.running import finite, map_by_length
from zoo.processors import rows
from zoo.processors.subwords import Framed, Subwords
from zoo.processors.texts import Text, as_texts_or_pairs
from zoo.tasks import embed
from zoo.tasks.engines import Output
from zoo.tasks.examples import text_corpus
from zoo.tasks.reports import Report
from zoo.tasks.text import CORPORA, Corpus, TextTasks
from zoo.training import embedding_batches, head_start, pretraining, recipes, text_batches
from zoo.training.batching import Batches, Layout
from zoo.training.losses import unit_length

_BATCHES: dict[str, Callable[[BertConfig, Subwords, Any, Layout], Batches]] = {
    "classify": text_batches.for_classify,
    "regress": text_batches.for_regress,
    "choose": text_batches.for_choose,
    "tag": text_batches.for_tag,
    "answer": text_batches.for_answer,
    "fill": pretraining.batches,
    "embed": embedding_batches.for_scores,
    "rank": embedding_batches.for_pairs,
}
_INPUTS = ("token_ids", "padding_mask", "segment_ids")
_OF_PRETRAINING = ("masked_positions", "sequence_ids", "first_positions")
_PRETRAINING = {
    "task": "fill",
    "next_sentence": True,
    "max_length": 128,
    "optimizer": "muon",
    "learning_rate": 2e-3,
}


@keras.saving.register_keras_serializable(package="keras_attn.zoo")
class Bert(ZooModel, TextTasks):
    """A text encoder, such as BERT, with its tokenizer, made by `zoo.load` or `from_corpus`.

    It is called on a dict of (batch, length) arrays: "token_ids" and, if wanted, "padding_mask"
    (True or 1 for real tokens) and "segment_ids". The result depends on `config.task`:

    - classify, regress: (batch, labels or 1) logits; tag: (batch, length, labels).
    - choose: (batch, choices), from inputs of shape (batch, choices, length).
    - answer: (batch, length, 2), for start and end; fill: (batch, length, vocab_size).
    - embed: the (batch, length, dim) hidden states; or from inputs of shape (batch, texts, length),
      on which it trains, the (batch, texts, dim) vectors.

    In pretraining, "masked_positions" picks the words to predict. Packed rows add "sequence_ids",
    which number each row's texts, and the (batch, n) "first_positions" at which these start.

    Each task method takes a list and returns a list in the same order; one item gives one result.

    Args:
        config: The model's settings.
        tokenizer: Its vocabulary. Without one, the model takes only ids.

    >>> model = zoo.Bert(zoo.BertConfig.of_size("tiny", vocab_size=50, task="answer"))
    >>> tuple(model({"token_ids": np.array([[2, 7, 8, 3]])}).shape)
    (1, 4, 2)
    """

    _CONFIG = BertConfig
    _CORPORA = tuple(dict.fromkeys(CORPORA.values()))

    def __init__(self, config: BertConfig, tokenizer: Any = None, **kwargs: Any) -> None:
        parts = families.of_config(config).parts
        config = config.replace(**{x: parts[x] for x in parts if getattr(config, x) is None})
        super().__init__(config, tokenizer, **kwargs)
        self.backbone = network.BertBackbone(config, dtype=self.dtype_policy)
        self.head: Any = network.head(config, self.dtype_policy)
        self.next_head = None
        if config.next_sentence:
            self.next_head = network.LinearHead(2, 0.0, dtype=self.dtype_policy, name="next_head")
        self.projections = network.projections(config)
        self.build()
        self.backbone.freeze(config.freeze)
        self._predict = ka.InferenceFunction(self._task_output, self._parts())
        self._embed = ka.InferenceFunction(self._pooled, self._parts())
        self._both = ka.InferenceFunction(self._first_and_pooled, self._parts())

    @classmethod
    def from_corpus(
        cls, corpus: Documents, size: str = "tiny", *, cased: bool = False, **settings: Any
    ) -> "Bert":
        """An untrained model to pretrain, with a WordPiece vocabulary learned from `corpus`.

        Args:
            corpus: The plain text.
            size: "tiny", "mini", "small", "medium", "base" or "large".
            cased: Keep capitals and accents.
            **settings: Any field of `BertConfig`. `vocab_size` is 8,000 for the two smallest.

        >>> zoo.Bert.from_corpus(zoo.Documents.from_files("text.txt"), "tiny")  # doctest: +SKIP
        """
        if not isinstance(corpus, Documents):
            raise InputError("`corpus` must be a `zoo.Documents(texts)`, or its `from_frame`.")
        small = {"vocab_size": 8000} if size in ("tiny", "mini") else {"learning_rate": 5e-4}
        config = BertConfig.of_size(size, **{**_PRETRAINING, **small, **settings})
        tokenizer = Subwords.learn(corpus, config.vocab_size, lowercase=not cased)
        # All positions past those of pretraining would stay random.
        positions = settings.get("num_positions", config.max_length)
        return cls(config.replace(vocab_size=len(tokenizer), num_positions=positions), tokenizer)

    def _parts(self) -> list[keras.Layer]:
        layers = (self.backbone, self.head, self.next_head, self.projections)
        return [layer for layer in layers if layer is not None]

    def build(self, input_shape: Any = None) -> None:
        for layer in self._parts():
            if not layer.built:
                rows = (None,) if layer is self.projections else (None, None)
                layer.build((*rows, self.config.dim))

    def prepare(self, texts: Text | Iterable[Text], length: int | None = None) -> Any:
        """The input of the model and of its `backbone`, always a batch, for texts or pairs.

        It is a dict of (texts, length) arrays. They are as long as the longest text, or are cut and
        padded to `length`. An embedding model's texts get its default prompt.

        >>> model = zoo.load("sentence-transformers/all-MiniLM-L6-v2")
        >>> model.prepare("A dog.")["token_ids"].tolist()
        [[101, 1037, 3899, 1012, 102]]
        """
        config = self.config if length is None else self.config.replace(max_length=length)
        framed = self._framed(config, as_texts_or_pairs("texts", texts)[0])
        fields = ([row.ids for row in framed], [row.segments for row in framed])
        return rows.inputs(config, *(rows.padded(field, length) for field in fields))

    def _framed(self, config: BertConfig, items: list[Any]) -> list[Framed]:
        is_embedded = config.task == "embed" and all(isinstance(item, str) for item in items)
        return (embed.prepare if is_embedded else rows.cut_to_fit)(config, self.tokenizer, items)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        known = {*_INPUTS, *_OF_PRETRAINING}
        if not isinstance(inputs, Mapping) or not {"token_ids"} <= inputs.keys() <= known:
            raise InputError(
                'An encoder is called on a dict of "token_ids" and, if wanted, "padding_mask" and '
                '"segment_ids". For text, use a task method.'
            )
        ids, (mask, segments) = inputs["token_ids"], map(inputs.get, _INPUTS[1:])
        if mask is not None and "float" in keras.backend.standardize_dtype(mask.dtype):
            raise InputError('"padding_mask" must be booleans or integers, true for real tokens.')
        mask = ops.not_equal(ids, self.config.pad_id) if mask is None else ops.cast(mask, "bool")
        if given := inputs.keys() & set(_OF_PRETRAINING):
            is_complete = given in ({"masked_positions"}, set(_OF_PRETRAINING))
            if self.config.task != "fill" or not is_complete:
                raise InputError(
                    '"masked_positions" is for a fill head. Packed rows need it, "sequence_ids" '
                    'and "first_positions".'
                )
            return self._at_masks(ids, mask, segments, *map(inputs.get, _OF_PRETRAINING))
        has_groups = self.config.task == "embed" and len(ids.shape) == 3
        if self.config.task != "choose" and not has_groups:
            return self._logits(ids, mask, segments)
        if len(ids.shape) != 3:
            raise InputError("A choose head takes inputs of shape (batch, choices, length).")
        batch, choices, length = ops.shape(ids)
        flat = [x if x is None else ops.reshape(x, (-1, length)) for x in (ids, mask, segments)]
        if not has_groups:
            return ops.reshape(self._logits(*flat), (batch, choices))
        hidden = self.backbone.encode(flat[0], flat[1], flat[2], skip_padding=not self.uses_xla)
        return ops.reshape(self._pool(hidden, flat[1]), (batch, choices, self.config.embedding_dim))

    def _logits(self, ids: Any, mask: Any, segments: Any, *, skip_padding: bool = False) -> Any:
        backbone, task = self.backbone, self.config.task
        if task in ("classify", "regress", "choose"):
            x = backbone.encode(ids, mask, segments, summary=True, skip_padding=skip_padding)
            drops_twice = self.config.pooler_dropout and task != "choose"
            return self.head(backbone.pooler(self.head.dropout(x) if drops_twice else x))
        hidden = backbone.encode(ids, mask, segments, skip_padding=skip_padding)
        return hidden if self.head is None else self._by_token(hidden)

    def _by_token(self, hidden: Any) -> Any:
        """The logits of a head that reads each token."""
        hidden = self.backbone.pooler(hidden) if self.config.pooler_norm else hidden
        if self.config.task == "fill":
            return self.head(hidden, tokens=self.backbone.tokens)
        return self.head(hidden)

    def _at_masks(
        self, ids: Any, mask: Any, segments: Any, positions: Any, sequences: Any, firsts: Any
    ) -> Any:
        """The outputs of pretraining, at the (batch, n) `positions` of the masked words."""
        backbone = self.backbone
        hidden = backbone.encode(ids, mask, segments, sequence_ids=sequences)
        outputs = {"word": self._by_token(network.at(hidden, positions))}
        if self.next_head is not None:
            first = hidden[:, 0] if firsts is None else network.at(hidden, firsts)
            outputs["next"] = self.next_head(backbone.pooler(first))
        return outputs

    def _task_output(self, ids: Any, mask: Any, segments: Any) -> Any:
        if self.config.task != "fill":
            return self._logits(ids, mask, segments, skip_padding=True)
        at_mask = ops.argmax(ops.cast(ops.equal(ids, self.tokenizer.mask_id), "int32"), axis=1)
        hidden = network.at(
            self.backbone.encode(ids, mask, segments, skip_padding=True), at_mask[:, None]
        )
        return self._by_token(hidden)[:, 0]

    def _pooled(self, ids: Any, mask: Any, segments: Any) -> Any:
        return self._pool(self.backbone.encode(ids, mask, segments, skip_padding=True), mask)

    def _pool(self, hidden: Any, mask: Any) -> Any:
        hidden, real, pooling = (
            ops.cast(hidden, "float32"),
            ops.expand_dims(mask, 2),
            self.config.pooling,
        )
        if pooling == "cls":
            vectors = hidden[:, 0]
        elif pooling == "max":
            vectors = ops.max(ops.where(real, hidden, -1e9), axis=1)
        else:
            count = ops.maximum(ops.sum(ops.cast(real, "float32"), axis=1), 1.0)
            total = ops.sum(hidden * ops.cast(real, "float32"), axis=1)
            vectors = total / (count if pooling == "mean" else ops.sqrt(count))
        vectors = vectors if self.projections is None else self.projections(vectors)
        vectors = unit_length(vectors) if self.config.normalize else vectors
        return vectors[:, : self.config.embedding_dim]

    def _run(self, output: Output, framed: Sequence[Framed], batch_size: int) -> list[np.ndarray]:
        return self._each(self._predict if output == "logits" else self._embed, framed, batch_size)

    def _each(
        self, function: ka.InferenceFunction, framed: Sequence[Framed], batch_size: int
    ) -> list[np.ndarray]:
        limit = self.config.max_length

        def run(batch: list[Framed]) -> list[np.ndarray]:
            ids = function.pad([row.ids for row in batch], rows.EMPTY, limit)
            segments = function.pad([row.segments for row in batch], rows.EMPTY, limit)
            found = function(*rows.inputs(self.config, ids, segments).values())
            return list(finite(found[: len(batch)]))

        return map_by_length(run, framed, batch_size, lambda row: len(row.ids))

    def attention_maps(self, text: Text) -> list[ka.AttentionMap]:
        """An `AttentionMap` of each layer, for one `text` or for a pair given as a tuple of two.

        >>> zoo.load("sentence-transformers/all-MiniLM-L6-v2").attention_maps("A dog.")[0].queries
        ['[CLS]', 'a', 'dog', '.', '[SEP]']
        """
        items, is_one = as_texts_or_pairs("text", text)
        if not is_one:
            raise InputError("`attention_maps` takes one text, or one pair as a tuple.")
        (row,) = rows.cut_to_fit(self.config, self.tokenizer, items)
        x = rows.inputs(self.config, np.array([row.ids]), np.array([row.segments]))
        x = {name: value[None] for name, value in x.items()} if "choose" in self.tasks else x
        shifted = self.tokenizer.pieces([self.config.start_id, *row.ids[:-1]])
        decoded = shifted if self.config.decoder_layers else None
        return ka.attention_maps(self, x, self.tokenizer.pieces(row.ids), decoded)

    def score(self, data: Any, y: Any = None, *, batch_size: int = 32) -> Report:
        """A `Report` with the standard scores of the model's task.

        Args:
            data, y: Examples with their labels, or the inputs and then the labels, as for `fit`.
            batch_size: How many to compute at once.

        >>> model = zoo.load("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
        >>> model.score(["Superb.", "Dull."], ["POSITIVE", "NEGATIVE"])["accuracy"]
        100.0
        """
        if self._task_for(data := self._corpus(data, y)) != "fill":
            return super().score(data, batch_size=batch_size)
        self._require("fill")
        batches = self._batches(data, self._layout(False, batch_size), training=False)
        return Report(pretraining.score(self, batches.for_fit()))

    def _batches(self, corpus: Corpus, layout: Layout, training: bool) -> Batches:
        return _BATCHES[self._task_for(corpus)](self.config, self.tokenizer, corpus, layout)

    def _as_corpus(self, x: Any, y: Any) -> Corpus:
        return text_corpus(self.config, x, y)

    def _predicted(self, x: Any, batch_size: int | None, **kwargs: Any) -> Any:
        if self.config.task in ("choose", "answer"):
            raise InputError(
                f"For a {self.config.task} head, use `{self.config.task}` or a corpus."
            )
        items, _ = as_texts_or_pairs("x", x)
        if self.config.task == "embed":
            return self.embed(x, batch_size=batch_size or 32)
        layout = self._layout(False, batch_size, in_order=True)
        batches = text_batches.unlabelled(self.config, self._framed(self.config, items), layout)
        return self.predict(batches.for_fit(), **kwargs)

    def save_pretrained(self, folder: PathLike) -> None:
        """Writes a checkpoint folder that `transformers`, and `zoo.load`, read.

        >>> model.save_pretrained("checkpoint/")  # doctest: +SKIP
        """
        self._require(self.config.task)
        families.of_config(self.config).write(self, folder)

    def _require(self, task: str) -> None:
        if task not in self.tasks:
            raise InputError(f"{self._cannot(task)} For a new head, give `task` to `zoo.load`.")
        if self._head_is_untrained:
            report(f"The {task} head is new and has not been trained, so its results are random.")

    @property
    def _head_is_untrained(self) -> bool:
        return bool(self.config.new_head and self.head and not self.head.bias.numpy().any())

    @property
    def _takes_head_start(self) -> bool:
        is_ours = type(self).call is Bert.call and self.config.task in ("classify", "regress")
        return is_ours and self._head_is_untrained and self.head.project.kernel.trainable

    def _head_features(self, items: list[Text]) -> tuple[np.ndarray, np.ndarray]:
        """The vector that the pooler reads, and the pooled one."""
        framed = rows.cut_to_fit(self.config, self.tokenizer, items)
        first, pooled = np.split(np.array(self._each(self._both, framed, 32)), [self.config.dim], 1)
        return first, pooled

    def _first_and_pooled(self, ids: Any, mask: Any, segments: Any) -> Any:
        hidden = self.backbone.encode(ids, mask, segments, skip_padding=True)
        pooled = unit_length(self._pool(hidden, mask))
        first = ops.cast(self.backbone.summary(hidden, mask), "float32")
        return ops.concatenate([first, pooled], axis=1)

    def _started_head(
        self, first: np.ndarray, pooled: np.ndarray, solve: head_start.Solve
    ) -> list[tuple[keras.Layer, head_start.Linear]]:
        pooler, project = self.backbone.pooler, self.head.project
        if self.config.pooler_norm or not pooler.trainable_weights:
            return [(project, solve(ops.convert_to_numpy(ops.cast(pooler(first), "float32"))))]
        started = head_start.through_pooler(first, pooled, solve(pooled), pooler.activation)
        return list(zip((pooler, project), started, strict=True))

    @property
    def _head_weights(self) -> list[keras.Variable]:
        if self.config.task in ("embed", "fill"):
            return []
        return [
            *self.head.weights,
            *(self.backbone.pooler.weights if self.config.uses_pooler else ()),
        ]

    @property
    def _token_weights(self) -> list[keras.Variable]:
        return [self.backbone.tokens.table, *([self.head.bias] if "fill" in self.tasks else [])]

    @property
    def _takes_packed_rows(self) -> bool:
        return self.config.task == "fill" and type(self).call is Bert.call

    def _recipe(self, config: BertConfig) -> dict[str, Any]:
        return recipes.for_bert(config, self.compute_dtype)
