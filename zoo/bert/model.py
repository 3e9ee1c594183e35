"""A BERT-style encoder with one task head."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

import keras_attn as ka
from zoo.bert import answering, export, network, pretraining, recipe, rows, sequences, tagging
from zoo.bert.config import BertConfig
from zoo.data.documents import Documents
from zoo.data.subwords import Subwords
from zoo.errors import InputError, positive_int, report
from zoo.files import PathLike
from zoo.model import ZooModel
from zoo.texts import as_lists, as_texts, as_texts_or_pairs

_INPUTS = ("token_ids", "padding_mask", "segment_ids", "masked_positions")
_PRETRAINING = {
    "task": "fill",
    "next_sentence": True,
    "max_length": 128,
    "optimizer": "muon",
    "learning_rate": 2e-3,
}


@keras.saving.register_keras_serializable(package="keras_attn.zoo")
class Bert(ZooModel):
    """BERT, DistilBERT, RoBERTa or XLM-R with its tokenizer, made by `zoo.load` or `from_corpus`.

    It is called on a dict of (batch, length) arrays: "token_ids" and, if wanted, "padding_mask"
    (True or 1 for real tokens) and "segment_ids". The result depends on `config.task`:

    - classify, regress: (batch, labels or 1) logits; tag: (batch, length, labels).
    - choose: (batch, choices), from inputs of shape (batch, choices, length).
    - answer: (batch, length, 2), for start and end; fill: (batch, length, vocab_size).
    - embed: the (batch, length, dim) hidden states.

    Each task method takes a list and returns a list in the same order; one item gives one result.

    >>> model = zoo.Bert(zoo.BertConfig.of_size("tiny", vocab_size=50, task="answer"))
    >>> tuple(model({"token_ids": np.array([[2, 7, 8, 3]])}).shape)
    (1, 4, 2)
    """

    _CONFIG = BertConfig
    _CORPORA = tuple(dict.fromkeys(training.data for training in recipe.TRAINING.values()))

    def __init__(self, config: BertConfig, tokenizer: Any = None, **kwargs: Any) -> None:
        super().__init__(config, tokenizer, **kwargs)
        self.backbone = network.Backbone(config, dtype=self.dtype_policy, name="backbone")
        self.head: Any = network.head(config, self.dtype_policy)
        self.next_head = None
        if config.next_sentence:
            self.next_head = network.LinearHead(2, 0.0, dtype=self.dtype_policy, name="next_head")
        self.build()
        layers = [
            layer for layer in (self.backbone, self.head, self.next_head) if layer is not None
        ]
        self._predict = ka.InferenceFunction(self._task_output, layers)
        self._embed = ka.InferenceFunction(self._pooled, [self.backbone])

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
        """
        if not isinstance(corpus, Documents):
            raise InputError("`corpus` must be a `zoo.Documents`, as in `Documents(texts)`.")
        small = {"vocab_size": 8000} if size in ("tiny", "mini") else {"learning_rate": 5e-4}
        config = BertConfig.of_size(size, **{**_PRETRAINING, **small, **settings})
        tokenizer = Subwords.learn(corpus, config.vocab_size, lowercase=not cased)
        # All positions past those of pretraining would stay random.
        positions = settings.get("num_positions", config.max_length)
        return cls(config.replace(vocab_size=len(tokenizer), num_positions=positions), tokenizer)

    @property
    def tasks(self) -> tuple[str, ...]:
        task = self.config.task
        one_score = task == "classify" and len(self.config.labels) == 1
        return tuple(dict.fromkeys([task, *["regress"] * one_score, "embed"]))

    @property
    def labels(self) -> list[str]:
        """The names of a classify or tag head's outputs, in order."""
        return list(self.config.labels)

    def build(self, input_shape: Any = None) -> None:
        for layer in (self.backbone, self.head, self.next_head):
            if layer is not None and not layer.built:
                layer.build((None, None, self.config.dim))

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if not isinstance(inputs, Mapping) or not {"token_ids"} <= inputs.keys() <= set(_INPUTS):
            raise InputError(
                'An encoder is called on a dict of "token_ids" and, if wanted, "padding_mask" and '
                '"segment_ids". For text, use a task method.'
            )
        ids, (mask, segments, positions) = inputs["token_ids"], map(inputs.get, _INPUTS[1:])
        if mask is not None and "float" in keras.backend.standardize_dtype(mask.dtype):
            raise InputError('"padding_mask" must be booleans or integers, true for real tokens.')
        mask = ops.not_equal(ids, self.config.pad_id) if mask is None else ops.cast(mask, "bool")
        if self.config.task != "choose":
            return self._logits(ids, mask, segments, positions)
        if len(ids.shape) != 3:
            raise InputError("A choose head takes inputs of shape (batch, choices, length).")
        batch, choices, length = ops.shape(ids)
        flat = [x if x is None else ops.reshape(x, (-1, length)) for x in (ids, mask, segments)]
        return ops.reshape(self._logits(*flat), (batch, choices))

    def _logits(
        self,
        ids: Any,
        mask: Any,
        segments: Any,
        positions: Any = None,
        *,
        skip_padding: bool = False,
    ) -> Any:
        """With the (batch, n) `positions` of masked words, gives the outputs of pretraining."""
        backbone, task = self.backbone, self.config.task
        if positions is not None and task != "fill":
            raise InputError('"masked_positions" is for a fill head.')
        if task in ("classify", "regress", "choose"):
            first = backbone(ids, mask, segments, only_first=True, skip_padding=skip_padding)
            drops_twice = self.config.is_roberta and task != "choose"
            return self.head(backbone.pooler(self.head.dropout(first) if drops_twice else first))
        hidden = backbone(ids, mask, segments, skip_padding=skip_padding)
        if task != "fill":
            return hidden if self.head is None else self.head(hidden)
        if positions is None:
            return self.head(hidden, tokens=backbone.tokens)
        batch, length, dim = ops.shape(hidden)
        places = positions + ops.arange(batch, dtype=positions.dtype)[:, None] * length
        chosen = ops.take(ops.reshape(hidden, (-1, dim)), places, axis=0)
        outputs = {"word": self.head(chosen, tokens=backbone.tokens)}
        if self.next_head is not None:
            outputs["next"] = self.next_head(backbone.pooler(hidden[:, 0]))
        return outputs

    def _task_output(self, ids: Any, mask: Any, segments: Any) -> Any:
        if self.config.task != "fill":
            return self._logits(ids, mask, segments, skip_padding=True)
        at_mask = ops.argmax(ops.cast(ops.equal(ids, self.tokenizer.mask_id), "int32"), axis=1)
        return self._logits(ids, mask, segments, at_mask[:, None], skip_padding=True)["word"][:, 0]

    def _pooled(self, ids: Any, mask: Any, segments: Any) -> Any:
        return self._pool(self.backbone(ids, mask, segments, skip_padding=True), mask)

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
        return ops.normalize(vectors, epsilon=1e-12) if self.config.normalize else vectors

    def classify(self, texts: Any, *, batch_size: int = 32) -> Any:
        """A `Classification` for each text, or for each pair given as a tuple of two."""
        self._require("classify")
        items, is_one = as_texts_or_pairs("texts", texts)
        results = sequences.classify(self, items, batch_size)
        return results[0] if is_one else results

    def regress(self, texts: Any, *, batch_size: int = 32) -> Any:
        """A number for each text, or for each pair given as a tuple of two."""
        self._require("regress")
        items, is_one = as_texts_or_pairs("texts", texts)
        results = [float(row[0]) for row in sequences.logits(self, items, batch_size)]
        return results[0] if is_one else results

    def choose(self, contexts: str | Iterable[str], choices: Any, *, batch_size: int = 32) -> Any:
        """A `Choice` for each context, from its own list of choices."""
        self._require("choose")
        texts, is_one = as_texts("contexts", contexts), isinstance(contexts, str)
        lists = as_lists("choices", [choices] if is_one else choices)
        if len(lists) != len(texts) or not all(lists):
            raise InputError(f"`choices` must hold a list for each of the {len(texts)} contexts.")
        results = sequences.choose(self, texts, lists, batch_size)
        return results[0] if is_one else results

    def tag(self, texts: str | Iterable[str], *, batch_size: int = 32) -> Any:
        """The entities of each text, as a list of `Span`. A text may have any length."""
        self._require("tag")
        results = tagging.tag(self, as_texts("texts", texts), batch_size)
        return results[0] if isinstance(texts, str) else results

    def tag_words(self, sentences: Iterable[Sequence[str]], *, batch_size: int = 32) -> Any:
        """For sentences that are lists of words, a list with the label of each word."""
        self._require("tag")
        return tagging.tag_words(self, as_lists("sentences", sentences), batch_size)

    def answer(
        self,
        questions: str | Iterable[str],
        contexts: str | Iterable[str],
        *,
        batch_size: int = 32,
        max_tokens: int = answering.MAX_TOKENS,
        allow_empty: bool = False,
    ) -> Any:
        """The `Span` of its context that answers each question. A context may have any length.

        Args:
            questions: The questions.
            contexts: One for each question, or one for all.
            batch_size: How many windows to read at once.
            max_tokens: The longest answer.
            allow_empty: Answer "" where the model finds none, as SQuAD 2.0 models can.
        """
        self._require("answer")
        asked, texts = as_texts("questions", questions), as_texts("contexts", contexts)
        texts = texts * len(asked) if isinstance(contexts, str) else texts
        if len(asked) != len(texts):
            raise InputError(f"There are {len(asked)} questions but {len(texts)} contexts.")
        longest = positive_int("max_tokens", max_tokens)
        results = answering.answer(self, asked, texts, batch_size, longest, allow_empty)
        return results[0] if isinstance(questions, str) else results

    def fill(self, texts: str | Iterable[str], *, top_k: int = 5, batch_size: int = 32) -> Any:
        """For each text with one [MASK], its `top_k` likeliest `Filler`s, best first."""
        self._require("fill")
        sizes = positive_int("top_k", top_k), positive_int("batch_size", batch_size)
        results = pretraining.fill(self, as_texts("texts", texts), *sizes)
        return results[0] if isinstance(texts, str) else results

    def embed(self, texts: str | Iterable[str], *, batch_size: int = 32) -> np.ndarray:
        """(texts, dim) vectors: the mean over tokens, unless the checkpoint pools otherwise."""
        vectors = sequences.embed(self, as_texts("texts", texts), batch_size)
        return vectors[0] if isinstance(texts, str) else vectors

    def attention_maps(self, text: str | tuple[str, str]) -> list[ka.AttentionMap]:
        """Every layer's attention for one text, or for a pair given as a tuple of two."""
        items, is_one = as_texts_or_pairs("text", text)
        if not is_one:
            raise InputError("`attention_maps` takes one text, or one pair as a tuple.")
        (row,) = rows.cut_to_fit(self, items)
        x = rows.inputs(self, np.array([row.ids]), np.array([row.segments]))
        x = {name: value[None] for name, value in x.items()} if "choose" in self.tasks else x
        return ka.attention_maps(self, x, self.tokenizer.pieces(row.ids))

    def score(self, data: Any, *, batch_size: int = 32) -> dict[str, float]:
        """The standard scores of the model's task, on the kind of data that `fit` takes."""
        training = recipe.training_for(self.config, data)
        self._require(self.config.task)
        return training.score(self, data, batch_size)

    def _batches(self, corpus: Any, layout: dict[str, Any], training: bool) -> Any:
        if self.config.task == "embed":
            raise InputError("This model has no head to train. Give `task` to `zoo.load`.")
        return recipe.training_for(self.config, corpus).batches(self, corpus, layout)

    def save_pretrained(self, folder: PathLike) -> None:
        """Writes a checkpoint folder that `transformers`, and `zoo.load`, read."""
        self._require(self.config.task)
        export.write(self, folder)

    def _require(self, task: str) -> None:
        if task not in self.tasks:
            raise InputError(f"{self._cannot(task)} For a new head, give `task` to `zoo.load`.")
        if self.config.new_head and self.head and not self.head.project.bias.numpy().any():
            report(f"The {task} head is new and has not been trained, so its results are random.")

    def _recipe(self) -> dict[str, Any]:
        return recipe.compile_arguments(self.config, self.compute_dtype)

    def _read_tokenizer(self, files: Mapping[str, bytes]) -> Any:
        return Subwords.from_files(files)
