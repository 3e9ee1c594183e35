"""The graphs of a SavedModel, from raw input to the answer."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from zoo.export import images
from zoo.export.tokenizers import MARK, SPACE, in_graph, stripped
from zoo.translator.tasks import Search
from zoo.vit import preparation

Signatures = dict[str, Any]

_SENTENCE_END = f"([.!?…][\"'”»)]*){SPACE}+|([。\uff01\uff1f])"
_LINE_BREAK = r"\r\n|[\n\r\x{0b}\x{0c}\x{1c}-\x{1e}\x{85}\x{2028}\x{2029}]"


def translator(root: Any, model: Any, prefix: str, search: Search) -> Signatures:
    config = model.config
    root.tokenizer = tokenizer = in_graph(model.tokenizer)

    def tokenize(text: tf.Tensor) -> tf.RaggedTensor:
        ids = tokenizer.encode(prefix + text)
        return tf.concat([ids, tf.fill([ids.nrows(), 1], config.end_id)], 1)

    def parts_of(text: tf.Tensor) -> tf.RaggedTensor:
        """As in `translate`: none for a blank text, and its sentences for a long one."""
        lengths = tokenize(text).row_lengths()
        limit = min(config.split_length or config.max_length, config.max_length)
        split = tf.strings.regex_replace(stripped(text), _SENTENCE_END, f"\\1\\2{MARK}")
        split = tf.strings.regex_replace(split, f"{MARK}{SPACE}+", MARK)
        parts = tf.strings.split(tf.where(lengths > limit, split, text), MARK)
        return tf.ragged.boolean_mask(parts, (stripped(parts) != "") & (lengths > 1)[:, None])

    @_graph("text")
    def details(text: tf.Tensor) -> dict[str, tf.Tensor]:
        parts = parts_of(text)
        sources = tokenize(tf.concat([parts.values, [""]], 0))  # A batch must not be empty.
        lengths, most = tf.cast(sources.row_lengths(), tf.int32), 2 * config.max_length
        tf.debugging.Assert(
            tf.reduce_max(lengths) <= most, [f"A sentence has over {most} tokens. Split it."]
        )
        limits = 0 * lengths + search.max_length if search.max_length else 2 * lengths + 16
        found = model._generator.beam_search_in_graph(
            0 * lengths + config.start_id,
            sources.to_tensor(config.pad_id),
            limits=tf.concat([limits[:-1], [1]], 0),
            beam_size=search.beam_size,
            length_penalty=search.length_penalty,
        )
        ids, sizes, scores, ended = (field[:-1, 0] for field in found)
        tf.debugging.Assert(tf.reduce_all(tf.math.is_finite(scores)), ["A score is not finite."])
        ids = tf.RaggedTensor.from_tensor(ids, sizes - tf.cast(ended, tf.int32))
        joined = tf.strings.reduce_join(parts.with_values(tokenizer.decode(ids)), 1, separator=" ")
        counts = tf.cast(parts.row_lengths(), tf.float32)
        return {
            "translation": stripped(tf.strings.regex_replace(joined, _LINE_BREAK, " ")),
            "score": tf.math.divide_no_nan(tf.reduce_sum(parts.with_values(scores), 1), counts),
            "cut": tf.reduce_any(parts.with_values(~ended), 1),
        }

    def translate(text: tf.Tensor) -> dict[str, tf.Tensor]:
        found = details(text)
        message = "keras-attn: a translation reached the most tokens allowed, and was cut there."
        tf.cond(tf.reduce_any(found["cut"]), lambda: tf.print(message), tf.no_op)
        return {"translation": found["translation"]}

    return {
        "serving_default": _graph("text")(translate),
        "details": details,
        "tokenize": _graph("text")(lambda text: {"token_ids": tokenize(text).to_tensor(-1)}),
    }


def encoder(root: Any, model: Any) -> Signatures:
    config = model.config
    root.tokenizer = tokenizer = in_graph(model.tokenizer)

    def framed(*texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor, tf.Tensor]:
        """The ids and segments of texts or pairs that fit, and which of them were cut for that."""
        if config.task == "embed" and config.lowercase:
            texts = tuple(tf.strings.lower(text, "utf-8") for text in texts)
        parts = [tokenizer.encode(text) for text in texts]
        room = config.max_length - model.tokenizer.frame_size(len(texts))
        is_cut = sum(part.row_lengths() for part in parts) > room
        parts = _shortened(parts, room, model.tokenizer.settings.get("truncation_side") == "left")
        ids, segments = [], []
        for index, token, segment in model.tokenizer.layout(len(texts)):
            single = tf.RaggedTensor.from_tensor(tf.fill([tf.size(texts[0]), 1], token))
            ids.append(single if index is None else parts[index])
            segments.append(0 * ids[-1] + min(segment, max(0, config.num_segments - 1)))
        return tf.concat(ids, 1), tf.concat(segments, 1), is_cut

    row = tf.TensorSpec([None, None], tf.int32)

    @tf.function(input_signature=[row, row], autograph=False)
    def network(ids: tf.Tensor, segments: tf.Tensor) -> dict[str, tf.Tensor]:
        x = tf.where(ids < 0, config.pad_id, ids), ids >= 0, segments
        if config.task == "embed":
            return {"embedding": model._pooled(*x)}
        logits = model._task_output(*x)
        return {"score": logits[:, 0]} if config.task == "regress" else _scores(config, logits)

    def answer(*texts: tf.Tensor) -> dict[str, tf.Tensor]:
        same_count = tf.size(texts[0]) == tf.size(texts[-1])
        check = tf.debugging.Assert(same_count, ["`text` and `text_pair` must be as many."])
        with tf.control_dependencies([check]):  # A batch must not be empty, hence the "".
            ids, segments, is_cut = framed(*(tf.concat([text, [""]], 0) for text in texts))
        found = {**network(ids.to_tensor(-1), segments.to_tensor()), "cut": is_cut}
        return {name: value[:-1] for name, value in found.items()}

    signatures = {
        "serving_default": _graph("text")(answer),
        "tokenize": _graph("text")(lambda text: {"token_ids": framed(text)[0].to_tensor(-1)}),
    }
    if config.task != "embed":
        signatures["pairs"] = _graph("text", "text_pair")(answer)
    return signatures


def vit(model: Any) -> Signatures:
    config = model.config

    @_graph("image")
    def prepare(image: tf.Tensor) -> dict[str, tf.Tensor]:
        spec = tf.TensorSpec((*config.image_size, config.channels))
        pixels = tf.map_fn(
            tf.autograph.experimental.do_not_convert(lambda x: images.fitted(config, x)),
            image,
            fn_output_signature=spec,
            parallel_iterations=2,
        )
        return {"pixels": preparation.normalised(config, pixels)}

    def answer(image: tf.Tensor) -> dict[str, tf.Tensor]:
        pixels = prepare(image)["pixels"]
        if not config.labels:
            return {"embedding": model._features(pixels)}
        return _scores(config, model(pixels))

    return {"serving_default": _graph("image")(answer), "prepare": prepare}


def _graph(*names: str) -> Callable[[Callable[..., Any]], Any]:
    """Makes a signature whose inputs are batches of strings."""
    specs = [tf.TensorSpec([None], tf.string, name) for name in names]
    return lambda function: tf.function(lambda *x: function(*x), specs, autograph=False)


def _scores(config: Any, logits: tf.Tensor) -> dict[str, tf.Tensor]:
    is_apart = config.multi_label or len(config.labels) == 1
    return {
        "scores": tf.sigmoid(logits) if is_apart else tf.nn.softmax(logits),
        "label": tf.gather(tf.constant(config.labels), tf.argmax(logits, 1)),
    }


def _shortened(parts: list[tf.RaggedTensor], room: int, from_left: bool) -> list[tf.RaggedTensor]:
    """The longer text of a pair gives way first."""
    lengths = [part.row_lengths() for part in parts]
    kept = [tf.minimum(lengths[0], room)]
    if len(parts) == 2:
        shorter = tf.minimum(tf.minimum(*lengths), room // 2)
        first = tf.where(lengths[0] > lengths[1], room - shorter, shorter)
        kept = [first, room - first]
    results = []
    for part, length, most in zip(parts, lengths, kept, strict=True):
        places = tf.ragged.range(length)
        wanted = places >= (length - most)[:, None] if from_left else places < most[:, None]
        results.append(tf.ragged.boolean_mask(part, wanted))
    return results
