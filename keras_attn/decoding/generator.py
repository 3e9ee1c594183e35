"""Cached, compiled generation from an embedding and a decoder."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_attn.backend import compiling, products
from keras_attn.backend.guards import is_traced
from keras_attn.checks import Tensor, optional_token_id, positive_int, token_id
from keras_attn.decoding import beam, search
from keras_attn.decoding.inference import InferenceFunction
from keras_attn.decoding.loop import Task

Rows = Sequence[Sequence[int]] | np.ndarray


class Hypothesis(NamedTuple):
    """One generated sequence.

    Attributes:
        ids: The new tokens, without the prompt and the end token.
        score: The log-probability, end token included; length-penalised in beam search.
        ended: False if the length limit came before the end token.
    """

    ids: list[int]
    score: float
    ended: bool


class Generator:
    """Generates from a model's own layers, with a cache, in one compiled loop.

    Args:
        embedding: The decoder's `TokenEmbedding`.
        decoder: A `Decoder` or `DecoderBlock`.
        end_id: The token that ends a sequence, or None.
        encoder: The layers that turn source ids into the context, in order and starting with
            a `TokenEmbedding`, such as `[embedding, encoder]`.
        head: A layer from (batch, length, dim) to logits; `embedding.logits` by default.
        banned_ids: Tokens never to generate.
        hide_padding: Padding tokens in a prompt or the output are not seen, as in a full pass with
            the embedding's mask. False suits a model that was trained without that mask.

    The three searches take `prompts` and, with an encoder, `sources`: lists of ids, or arrays
    padded on the right. A prompt has at least a start token. `max_length` counts new tokens, and
    is one number or one for each row. A row's result is what it would be alone, but
    that its random draws depend on its place in the batch.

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
        end_id: int | None,
        encoder: Sequence[keras.Layer] = (),
        head: keras.Layer | None = None,
        banned_ids: Iterable[int] = (),
        hide_padding: bool = True,
    ) -> None:
        head = None if head == embedding.logits else head
        if head is not None and not isinstance(head, keras.Layer):
            raise ValueError("`head` must be a Keras layer, so that its weights are known.")
        self._embedding, self._decoder, self._head = embedding, decoder, head
        self._encoder = [encoder] if isinstance(encoder, keras.Layer) else [*encoder]
        self._end_id = optional_token_id("end_id", end_id)
        self._banned_ids = [token_id("banned_ids", token) for token in banned_ids]
        self._hidden_id = embedding.pad_id if hide_padding and embedding.pad_id is not None else -1
        layers = [embedding, decoder, *self._encoder, *([] if head is None else [head])]
        self._run = InferenceFunction(self._search, layers)

    def greedy_search(
        self, prompts: Rows, sources: Rows | None = None, *, max_length: int | Sequence[int]
    ) -> list[Hypothesis]:
        """The likeliest token at every step; one result for each prompt."""
        return [row[0] for row in self._generate(prompts, sources, max_length, method="greedy")]

    def beam_search(
        self,
        prompts: Rows,
        sources: Rows | None = None,
        *,
        max_length: int | Sequence[int],
        beam_size: int = 4,
        length_penalty: float = 1.0,
        n_best: int = 1,
    ) -> list[list[Hypothesis]]:
        """Up to `n_best` results for each prompt, best first; see `keras_attn.beam_search`."""
        beam_size, n_best = beam.check_beams(beam_size, n_best)
        settings: dict[str, Any] = {"method": "beam", "size": beam_size, "n_best": n_best}
        return self._generate(prompts, sources, max_length, [length_penalty], **settings)

    def beam_search_in_graph(
        self,
        start_ids: Tensor,
        sources: Tensor | None = None,
        *,
        limits: Tensor,
        beam_size: int = 4,
        length_penalty: float = 1.0,
        n_best: int = 1,
    ) -> search.SearchResult:
        """`beam_search` on tensors, as a part of your own TensorFlow graph, such as a SavedModel's.

        `start_ids` and `limits`, each row's `max_length`, are (batch,). `sources` are padded.
        """

        def shrinkable(x: Tensor) -> Tensor:
            """Finished rows leave the batch, even one whose size is known."""
            return compiling.free_to_grow(ops.convert_to_tensor(x), 0)

        prompts, limits = shrinkable(ops.expand_dims(start_ids, 1)), shrinkable(limits)
        sources = None if sources is None else shrinkable(sources)
        start = self._start(prompts, ops.ones_like(prompts, "bool"), sources, None, prefill=False)
        task = Task(*start, prompts[:, 0], ops.max(limits), self._end_id, limits, True)
        return beam.follow_beams(task, float(length_penalty), *beam.check_beams(beam_size, n_best))

    def sample(
        self,
        prompts: Rows,
        sources: Rows | None = None,
        *,
        max_length: int | Sequence[int],
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> list[Hypothesis]:
        """A random result for each prompt; see `keras_attn.sample`."""
        search.check_sampling(temperature, top_k, top_p)
        knobs = [temperature] if top_p is None else [temperature, top_p]
        seed = int(np.random.randint(2**31)) if seed is None else seed
        settings = {"method": "sample", "top_k": top_k, "use_top_p": top_p is not None}
        return [r[0] for r in self._generate(prompts, sources, max_length, knobs, seed, **settings)]

    def _generate(
        self,
        prompts: Rows,
        sources: Rows | None,
        max_length: int | Sequence[int],
        knobs: Sequence[float] = (),
        seed: int | None = None,
        **settings: Any,
    ) -> list[list[Hypothesis]]:
        """Pads on the host. `knobs` are the float settings, which change without compiling."""
        if (sources is None) == bool(self._encoder):
            raise ValueError("Pass `sources` if, and only if, the generator has an `encoder`.")
        prompts = _rows("prompts", prompts, self._embedding.pad_id)
        if not prompts:
            return []
        _check_ids("prompts", prompts, self._embedding)
        limits = self._limits(prompts, max_length)
        prompt_arrays = self._left_padded(prompts)
        rows, slots = len(prompt_arrays[0]), self._run.padded_size(max(limits))
        # The shape of `draws` also tells the compiled function how many slots there are.
        draws = np.zeros((rows, slots), "float32")
        for row in range(len(prompts) if seed is not None else 0):
            draws[row] = np.random.default_rng([seed or 0, row]).random(slots, "float32")
        arrays = [*prompt_arrays, np.pad(limits, (0, rows - len(limits))).astype("int32"), draws]
        arrays.append(np.array(knobs, "float32"))
        if sources is not None:
            arrays.append(self._padded_sources(sources, len(prompts)))
        found = self._run(*arrays, long_prompts=max(map(len, prompts)) > 1, **settings)
        return [_hypotheses(*(field[row] for field in found)) for row in range(len(prompts))]

    @products.tuned_for("search")
    def _search(
        self,
        prompts: Tensor,
        prompt_mask: Tensor,
        limits: Tensor,
        draws: Tensor,
        knobs: Tensor,
        sources: Tensor | None = None,
        *,
        method: str,
        long_prompts: bool,
        **settings: Any,
    ) -> search.SearchResult:
        slots, any_shape = ops.shape(draws)[1], not compiling.compiles_each_shape()
        step, state, shared = self._start(
            prompts, prompt_mask, sources, None if any_shape else slots, long_prompts
        )
        step = products.tuned_for("beam step" if settings.get("size", 1) > 1 else "step")(step)
        task = Task(
            step,
            state,
            shared,
            prompts[:, -1],
            slots,
            self._end_id,
            limits,
            drops_finished=any_shape,
        )
        if method == "beam":
            return beam.follow_beams(task, knobs[0], **settings)
        if method == "sample":
            top_p = knobs[1] if settings["use_top_p"] else None
            found = search.extend(task, search.sampler(knobs[0], settings["top_k"], top_p), draws)
        else:
            found = search.extend(task)
        return search.SearchResult(*(ops.expand_dims(field, 1) for field in found))

    def _start(
        self, prompts: Tensor, mask: Tensor, sources: Any, slots: Tensor | None, prefill: bool
    ) -> tuple[Any, Any, Any]:
        """Reads the sources and all but the last token of the prompts; returns a `Task`'s start."""
        context = sources
        for place, layer in enumerate(self._encoder, start=1):
            can_skip = "skip_padding" in inspect.signature(layer.call).parameters
            is_last = place == len(self._encoder)  # Only attention, which hides padding, follows.
            context = layer(context, skip_padding=True) if can_skip and is_last else layer(context)
        context = () if context is None else self._decoder.project_context(context)

        def decode(ids: Tensor, positions: Tensor, context: Any, **arguments: Any) -> Any:
            if self._embedding.positions is None:
                x = self._embedding(ids)
            else:  # A finished row may go on being computed, and must stay inside the table.
                last = (self._embedding.max_length or 2**31) - 1
                x = self._embedding(ids, positions=ops.clip(positions, 0, last))
            return self._decoder(x, context or None, **arguments)

        batch, width = ops.shape(prompts)
        positions = ops.cumsum(ops.cast(mask, "int32"), axis=1) - 1
        cache = self._decoder.init_cache(batch, None if slots is None else width - 1 + slots)
        if prefill:
            real = ops.logical_and(mask, ops.not_equal(prompts, self._hidden_id))[:, :-1]
            _, cache = decode(
                prompts[:, :-1],
                positions[:, :-1],
                context,
                padding_mask=real,
                cache=cache,
                offset=0,
            )

        def step(tokens: Tensor, index: Tensor, state: Any, context: Any) -> tuple[Tensor, Any]:
            (cache, first), ids = state, tokens[:, None]
            real, offset = ops.not_equal(ids, self._hidden_id), width - 1 + index
            if is_traced(tokens) and (share := getattr(self._decoder, "_with_one_mask", None)):
                cache, context = share(cache), share(context)
            # A known length of one, by which the table's product recognises a step.
            place = (first + index)[:, None]
            hidden, cache = decode(
                ids, place, context, padding_mask=real, cache=cache, offset=offset
            )
            logits = (self._head or self._embedding.logits)(hidden)[:, 0]
            if self._banned_ids:
                if not 0 <= min(self._banned_ids) <= max(self._banned_ids) < logits.shape[-1]:
                    raise ValueError(f"`banned_ids` must be from 0 to {logits.shape[-1] - 1}.")
                banned = np.zeros(logits.shape[-1], "float32")
                banned[self._banned_ids] = -np.inf
                logits = ops.add(logits, banned)
            return logits, (cache, first)

        return step, (cache, positions[:, -1]), context

    def _limits(self, prompts: list[list[int]], max_length: int | Sequence[int]) -> list[int]:
        each = [max_length] * len(prompts) if np.ndim(max_length) == 0 else max_length
        limits = [positive_int("max_length", limit) for limit in np.asarray(each).tolist()]
        if len(limits) != len(prompts):
            raise ValueError(f"There are {len(prompts)} prompts but {len(limits)} `max_length`s.")
        needed = max(len(prompt) + limit - 1 for prompt, limit in zip(prompts, limits, strict=True))
        if needed > (self._embedding.max_length or needed):
            raise ValueError(
                f"A prompt and its `max_length` need {needed} positions, but the embedding has "
                f"{self._embedding.max_length}. Shorten the prompt or lower `max_length`."
            )
        return limits

    def _left_padded(self, prompts: list[list[int]]) -> tuple[np.ndarray, np.ndarray]:
        """With the padding in front, every row writes to the same slot of the cache."""
        shape = [self._run.padded_size(size) for size in (len(prompts), max(map(len, prompts)))]
        ids, mask = np.zeros(shape, "int32"), np.zeros(shape, "bool")
        for row, prompt in enumerate(prompts):
            ids[row, -len(prompt) :] = prompt
            mask[row, -len(prompt) :] = True
        return ids, mask

    def _padded_sources(self, sources: Rows, count: int) -> np.ndarray:
        first = self._encoder[0]
        if getattr(first, "pad_id", None) is None:
            raise ValueError(
                "`encoder` must start with a `TokenEmbedding` that has a `pad_id`, as in "
                "`encoder=[embedding, encoder]`."
            )
        rows = _rows("sources", sources, first.pad_id)
        if len(rows) != count:
            raise ValueError(f"There are {count} prompts but {len(rows)} sources.")
        _check_ids("sources", rows, first)
        return self._run.pad(rows, first.pad_id, first.max_length)


def _rows(name: str, rows: Rows, pad_id: int | None) -> list[list[int]]:
    """Lists of ids without their trailing padding. A first token is never padding."""
    result = []
    for row in ops.convert_to_numpy(rows) if ops.is_tensor(rows) else rows:
        ids = np.asarray(row)
        if ids.ndim != 1 or not ids.size or ids.dtype.kind not in "iu":
            raise ValueError(f"`{name}` must hold one list of ids for each row, not {row!r}.")
        real = np.flatnonzero(ids != pad_id)
        result.append(ids[: max(real, default=0) + 1].tolist())
    return result


def _check_ids(name: str, rows: list[list[int]], embedding: keras.Layer) -> None:
    """Raises on the host what a compiled program could only answer with NaN."""
    for row in rows:
        if min(row) < 0 or max(row) >= embedding.vocab_size:
            raise ValueError(f"`{name}` must be ids from 0 to {embedding.vocab_size - 1}: {row}.")
        if len(row) > (embedding.max_length or len(row)):
            raise ValueError(
                f"One of the `{name}` has {len(row)} tokens, but the embedding has only "
                f"{embedding.max_length} positions. Shorten it."
            )


def _hypotheses(ids: Any, lengths: Any, scores: Any, ended: Any) -> list[Hypothesis]:
    found = [
        Hypothesis(row[: length - int(end)].tolist(), float(score), bool(end))
        for row, length, score, end in zip(ids, lengths, scores, ended, strict=True)
        if score != -np.inf
    ]
    if not found or np.isnan(scores).any():
        raise FloatingPointError("The model's logits are not finite. Did its training diverge?")
    return found
