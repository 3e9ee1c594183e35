"""Cached, compiled generation from an embedding and a decoder."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Unpack

import keras
import numpy as np
from keras import ops

from keras_attn.backend import compiling
from keras_attn.checks import Tensor, positive_int, token_id
from keras_attn.decoding import beam, program, search
from keras_attn.decoding import prompts as inputs
from keras_attn.decoding.cached import CachedModel
from keras_attn.decoding.inference import InferenceFunction
from keras_attn.decoding.loop import Ends, SearchResult, read_ends
from keras_attn.decoding.program import Memory, Program, Request
from keras_attn.decoding.prompts import Batch, Rows
from keras_attn.decoding.rules import NO_RULES, Rule, Rules, read_rules
from keras_attn.decoding.streaming import PromptCache, Streamer


class Hypothesis(NamedTuple):
    """One generated sequence.

    Attributes:
        ids: The new tokens, without the prompt and the end token.
        score: The log-probability, end token included; length-penalised in beam search.
        ended: False if the length limit came before the end token.

    >>> (found,) = generator.greedy_search([[1, 7]], max_length=20)  # doctest: +SKIP
    >>> found.ids, found.score, found.ended  # doctest: +SKIP
    """

    ids: list[int]
    score: float
    ended: bool


class Generator:
    """Generates from a model's own layers, with a cache, in one compiled loop.

    Args:
        embedding: The decoder's `TokenEmbedding`.
        decoder: A `Decoder` or `DecoderBlock`.
        end_id: The token that ends a sequence, a list of them, or None.
        encoder: The layers that turn the sources into the context, in order, such as
            `[embedding, encoder]`. Unless the first is a `TokenEmbedding`, sources are floats.
        head: A layer from (batch, length, dim) to logits; `embedding.logits` by default.
        banned_ids: Tokens never to generate.
        rule: `rule(logits, history)` returns changed (rows, vocab) logits at every step; -inf
            bans a token. It gets a `History`, and is compiled, so write it in `keras.ops`. Beam
            search gives it log-probabilities.
        hide_padding: Pad ids in a prompt or the output are not seen, as in a full pass with the
            embedding's mask. False suits a model that was trained without that mask. None are
            hidden if the embedding has `left_padding="start"`, as T5's and Marian's have.

    The searches take `prompts` and, with an encoder, `sources`: lists of ids, which are read
    whole, or an array that is padded on the right. A prompt has at least a start token.
    `max_length` counts new tokens, and is one number or one for each row. A row's result is what it
    would be alone, but that its random draws depend on its place in the batch.

    They also take rules. Their first use may compile again; a new number for them or for sampling
    does not.

    Rules:
        min_length: The end token is banned until there are this many new ones.
        repetition_penalty: Above 1, lowers the logits of the tokens in the prompt and the output:
            positive ones are divided by it, and negative ones multiplied.
        no_repeat_ngram_size: No run of this many tokens may come a second time.

    >>> embed, decoder = ka.TokenEmbedding(50, 8, "sinusoidal"), ka.Decoder(1, 2, 16)
    >>> ids = keras.Input((None,), dtype="int32")
    >>> model = keras.Model(ids, embed.logits(decoder(embed(ids))))
    >>> generator = ka.Generator(embed, decoder, end_id=None)
    >>> [len(found.ids) for found in generator.greedy_search([[1, 7], [1]], max_length=5)]
    [5, 5]
    """

    def __init__(
        self,
        embedding: keras.Layer,
        decoder: keras.Layer,
        *,
        end_id: Ends,
        encoder: Sequence[keras.Layer] = (),
        head: keras.Layer | None = None,
        banned_ids: Iterable[int] = (),
        rule: Rule | None = None,
        hide_padding: bool = True,
    ) -> None:
        head = None if head == embedding.logits else head
        if head is not None and not isinstance(head, keras.Layer):
            raise ValueError("`head` must be a Keras layer, so that its weights are known.")
        encoder = [encoder] if isinstance(encoder, keras.Layer) else [*encoder]
        banned = [token_id("banned_ids", token) for token in banned_ids]
        hides = hide_padding and embedding.left_padding != "start"
        hidden_id = embedding.pad_id if hides else None
        self._model = CachedModel(embedding, decoder, encoder, head, banned, hidden_id)
        self._program = Program(self._model, read_ends(end_id), rule)
        layers = [embedding, decoder, *encoder, *([] if head is None else [head])]
        self._run = InferenceFunction(self._program.whole, layers)
        self._streamer = Streamer(self._program, layers)

    def greedy_search(
        self,
        prompts: Rows,
        sources: Rows | None = None,
        *,
        max_length: int | Sequence[int],
        **rules: Unpack[Rules],
    ) -> list[Hypothesis]:
        """The likeliest token at every step: a `Hypothesis` for each prompt.

        Args:
            prompts, sources, max_length, **rules: As the class describes them.

        >>> generator.greedy_search([[1, 7]], max_length=20, min_length=3)[0].ids  # doctest: +SKIP
        """
        batch = self._batch(prompts, sources, max_length, rules)
        return [row[0] for row in self._search(batch, program.greedy, self._is_ruled(rules))]

    def beam_search(
        self,
        prompts: Rows,
        sources: Rows | None = None,
        *,
        max_length: int | Sequence[int],
        beam_size: int = 4,
        length_penalty: float = 1.0,
        length_offset: int = 0,
        n_best: int = 1,
        early_stopping: bool = False,
        **rules: Unpack[Rules],
    ) -> list[list[Hypothesis]]:
        """For each prompt, a list of up to `n_best` of `Hypothesis`, best first.

        Args:
            prompts, sources, max_length, **rules: As the class describes them.
            beam_size, length_penalty, length_offset, n_best, early_stopping: As in
                `ka.beam_search`.

        >>> generator.beam_search([[1]], max_length=20, n_best=2)[0]  # doctest: +SKIP
        """
        shape = beam.read_beams(beam_size, n_best, length_offset, early_stopping)
        batch = self._batch(prompts, sources, max_length, rules, [length_penalty])
        return self._search(batch, program.beams, self._is_ruled(rules), shape=shape)

    def beam_search_in_graph(
        self,
        start_ids: Tensor,
        sources: Tensor | None = None,
        *,
        limits: Tensor,
        beam_size: int = 4,
        length_penalty: float = 1.0,
        length_offset: int = 0,
        n_best: int = 1,
        early_stopping: bool = False,
        **rules: Unpack[Rules],
    ) -> SearchResult:
        """`beam_search` on tensors, as a part of your own TensorFlow graph, such as a SavedModel's.

        `start_ids` and `limits`, each row's `max_length`, are (batch,). `sources` are padded.
        """

        def shrinkable(x: Tensor) -> Tensor:
            """Finished rows leave the batch, even one whose size is known."""
            return compiling.free_to_grow(ops.convert_to_tensor(x), 0)

        start_ids, limits = (ops.cast(shrinkable(x), "int32") for x in (start_ids, limits))
        context = self._model.encode(None if sources is None else shrinkable(sources))
        rows = ops.shape(start_ids)[0]
        memory = Memory(self._model.start(rows, slots=None), context)
        room = ops.zeros((rows, ops.max(limits)), "int32")
        tokens = ops.concatenate([room - 1, start_ids[:, None]], axis=1)
        numbers = ops.convert_to_tensor(read_rules(**rules), "float32")
        request = Request(tokens, 0, 0 * limits, limits, room, numbers, [float(length_penalty)])
        shape = beam.read_beams(beam_size, n_best, length_offset, early_stopping)
        ruled = self._is_ruled(rules)
        return self._program.search(memory, request, program.beams, ruled, True, shape=shape)[0]

    def sample(
        self,
        prompts: Rows,
        sources: Rows | None = None,
        *,
        max_length: int | Sequence[int],
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | Sequence[int] | None = None,
        **rules: Unpack[Rules],
    ) -> list[Hypothesis]:
        """A random `Hypothesis` for each prompt.

        Args:
            prompts, sources, max_length, **rules: As the class describes them.
            temperature, top_k, top_p, seed: As in `ka.sample`.

        >>> generator.sample([[1]], max_length=20, temperature=0.8, seed=0)[0].ids  # doctest: +SKIP
        """
        numbers = search.read_sampling(temperature, top_k, top_p)
        batch = self._batch(
            prompts, sources, max_length, rules, numbers, _seeds(seed, len(prompts))
        )
        return [row[0] for row in self._search(batch, program.sampled, ruled=True)]

    def stream(
        self,
        prompts: Rows,
        sources: Rows | None = None,
        *,
        max_length: int | Sequence[int],
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | Sequence[int] | None = None,
        stop: Callable[[int, list[int]], bool] | None = None,
        cache: PromptCache | None = None,
        steps_at_once: int = 1,
        **rules: Unpack[Rules],
    ) -> Iterator[list[int | None]]:
        """After each step, a list with each prompt's new token, or None if that row has finished.

        The tokens are those of `sample` if any of its three numbers is given, and `temperature` is
        not 0. Else they are those of `greedy_search`.

        Args:
            prompts, sources, max_length, temperature, top_k, top_p, seed, **rules: As in `sample`.
            stop: Ends a row if `stop(row, new_ids)` is true. It is plain Python.
            cache: A `PromptCache`, for one prompt and no sources.
            steps_at_once: Compute this many before yielding them, which is faster. XLA keeps to 1.

        >>> for (token,) in generator.stream([[1]], max_length=20):  # doctest: +SKIP
        ...     print(token)
        """
        if cache is not None and (len(prompts) != 1 or sources is not None):
            raise ValueError("A `cache` is for one prompt at a time, and for no `sources`.")
        draws = (top_k, top_p) != (None, None) if temperature is None else temperature != 0
        numbers = search.read_sampling(temperature or 1.0, top_k, top_p)
        numbers = numbers if draws else (1.0, 1, 1.0)
        seeds = _seeds(seed, len(prompts)) if draws else ()
        batch = self._batch(prompts, sources, max_length, rules, numbers, seeds)
        at_once = positive_int("steps_at_once", steps_at_once)
        return iter(()) if batch is None else self._streamer.stream(batch, stop, cache, at_once)

    def _is_ruled(self, rules: Rules) -> bool:
        """A search without rules keeps no history, which a small model would notice."""
        return self._program.rule is not None or read_rules(**rules) != NO_RULES

    def _batch(
        self,
        prompts: Rows,
        sources: Rows | None,
        max_length: int | Sequence[int],
        rules: Rules,
        numbers: Sequence[float] = (),
        seeds: Sequence[Any] = (),
    ) -> Batch | None:
        """Checks and pads on the host. None if there are no prompts."""
        embedding, padded = self._model.embedding, self._run.padded_size
        if (sources is None) == bool(self._model.encoder):
            raise ValueError("Pass `sources` if, and only if, the generator has an `encoder`.")
        skips = self._model.hidden_id is not None and embedding.left_padding == "skip"
        if not (prompts := inputs.read_rows("prompts", prompts, embedding, strip_left=skips)):
            return None
        count, lengths = len(prompts), [len(prompt) for prompt in prompts]
        limits = inputs.read_limits(max_length, count)
        needed = max(np.add(lengths, limits)) - 1
        inputs.require_positions("A prompt and its `max_length`", needed, embedding)
        rows, width, steps = padded(count), padded(max(lengths)), padded(max(limits))
        draws = np.zeros((rows, steps), "float32")
        for row, seed in enumerate(seeds):
            draws[row] = np.random.default_rng(seed).random(steps, "float32")
        request = Request(
            tokens=inputs.left_padded(prompts, (rows, width + steps)),
            slot=np.array(width - 1, "int32"),
            count=np.zeros(rows, "int32"),
            remaining=np.pad(limits, (0, rows - count)).astype("int32"),
            draws=draws,
            rules=np.array(read_rules(**rules), "float32"),
            numbers=np.array(numbers, "float32"),
        )
        if sources is None:
            return Batch(prompts, request, (), ())
        if len(sources) != count:
            raise ValueError(f"There are {count} prompts but {len(sources)} sources.")
        if getattr(first := self._model.encoder[0], "pad_id", None) is None:
            floats = inputs.read_floats(sources, rows)
            return Batch(prompts, request, (floats,), floats.shape[2:] or floats.shape[1:])
        ids = inputs.read_rows("sources", sources, first, first.left_padding != "count")
        inputs.require_positions("The `sources`", max(map(len, ids)), first)
        return Batch(prompts, request, (self._run.pad(ids, first.pad_id, first.max_length),), ())

    def _search(
        self, batch: Batch | None, method: program.Method, ruled: bool, **settings: Any
    ) -> list[list[Hypothesis]]:
        if batch is None:
            return []
        prompts = batch.request.tokens[:, -1 - int(batch.request.slot) :]
        settings |= {"method": method, "ruled": ruled, "prefill": prompts.shape[1] > 1}
        found = self._run(prompts, *batch.request, *batch.sources, tail=batch.tail, **settings)
        return [_hypotheses(*(field[row] for field in found)) for row in range(len(batch.prompts))]


def _seeds(seed: Any, count: int) -> list[Any]:
    seed = int(np.random.randint(2**31)) if seed is None else seed
    if np.ndim(seed) and len(seed) != count:
        raise ValueError(f"There are {count} prompts but {len(seed)} seeds.")
    return [[each, 0] for each in seed] if np.ndim(seed) else [[seed, row] for row in range(count)]


def _hypotheses(ids: Tensor, lengths: Tensor, scores: Tensor, ended: Tensor) -> list[Hypothesis]:
    found = [
        Hypothesis(row[: length - int(end)].tolist(), float(score), bool(end))
        for row, length, score, end in zip(ids, lengths, scores, ended, strict=True)
        if score != -np.inf
    ]
    inputs.require_finite(scores, bool(found))
    return found
