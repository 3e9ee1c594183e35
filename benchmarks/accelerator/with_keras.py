"""Each work from our layers, or from Keras's stock layers."""

import keras
import numpy as np
from keras import layers, ops

import keras_attn as ka


def training_step(shape, ours):
    model = _model(shape, ours)
    loss = ka.TokenCrossentropy() if ours else keras.losses.SparseCategoricalCrossentropy(True)
    model.compile("adam", loss)
    x = [_generated(shape, symbol) for symbol in model.inputs]
    y = np.random.randint(1, shape.vocab, (shape.batch, *model.output.shape[1:-1]))
    return lambda: model.train_on_batch(x, y)


def decoding(shape, ours):
    """Greedy, for `length` tokens. The stock layers have no cache, so each step is a full pass."""
    source = np.random.randint(1, shape.vocab, (shape.batch, shape.length), "int32")
    if ours:
        embed, encoder, decoder = _our_parts(shape)
        decoder(embed(source[:1]), encoder(embed(source[:1])))
        generator = ka.Generator(embed, decoder, encoder=[embed, encoder], end_id=None)
        return lambda: generator.greedy_search([[1]] * shape.batch, source, max_length=shape.length)
    memory, target = keras.Input((shape.length, shape.dim)), _ids(shape)
    table, words = layers.Embedding(shape.vocab, shape.dim), _ids(shape)
    encode = keras.Model(words, _stock_stack(shape, _with_positions(shape, table(words))))
    decode = keras.Model(
        [target, memory], _stock_stack(shape, _with_positions(shape, table(target)), memory)
    )

    def search(source):
        memory = encode(source)

        def step(index, ids):
            last = ops.take(decode([ids, memory]), index, axis=1)
            best = ops.argmax(
                ops.matmul(last, ops.transpose(ops.cast(table.embeddings, last.dtype))), -1
            )
            return ops.where(
                ops.arange(shape.length) == index + 1, ops.cast(best, "int32")[:, None], ids
            )

        return ops.fori_loop(0, shape.length, step, ops.ones_like(source))

    run = ka.InferenceFunction(search, [encode, decode])
    return lambda: run(source)


def long_attention(shape, ours):
    """One causal layer's training step."""
    x = keras.Input((shape.length, shape.dim))
    if ours:
        output = ka.MultiHeadAttention(shape.heads, causal=True)(x)
    else:
        output = _stock_attention(shape)(x, x, use_causal_mask=True)
    model = keras.Model(x, ops.mean(output, axis=(1, 2)))
    model.compile("sgd", "mse")
    data = _generated(shape, x)
    return lambda: model.train_on_batch(data, np.zeros(shape.batch, "float32"))


def _model(shape, ours):
    embed, encoder, decoder = _our_parts(shape)
    if shape.patch:
        pixels = keras.Input((shape.side, shape.side, 3))
        if ours:
            hidden = encoder(ka.PatchEmbedding(shape.patch, shape.dim)(pixels))
        else:
            patches = layers.Conv2D(shape.dim, shape.patch, shape.patch)(pixels)
            hidden = _stock_stack(
                shape, _with_positions(shape, layers.Reshape((-1, shape.dim))(patches))
            )
        return keras.Model([pixels], layers.Dense(shape.vocab)(ops.mean(hidden, axis=1)))
    inputs = [_ids(shape) for _ in range(1 + shape.has_decoder)]
    if ours:
        hidden = encoder(embed(inputs[0]))
        hidden = decoder(embed(inputs[1]), hidden) if shape.has_decoder else hidden
        return keras.Model(inputs, embed.logits(hidden))
    table, hidden = layers.ReversibleEmbedding(shape.vocab, shape.dim), None
    real = ops.not_equal(inputs[0], 0)[:, None]
    for ids in inputs:
        hidden = _stock_stack(shape, _with_positions(shape, table(ids)), hidden, real)
    return keras.Model(inputs, table(hidden, reverse=True))


def _our_parts(shape):
    parts = {"num_heads": shape.heads, "feed_forward": ka.FeedForward(shape.ffn_dim, "gelu")}
    embed = ka.TokenEmbedding(shape.vocab, shape.dim, "sinusoidal")
    return embed, ka.Encoder(shape.layers, **parts), ka.Decoder(shape.layers, **parts)


def _stock_stack(shape, x, memory=None, real=None):
    for _ in range(shape.layers):
        y = layers.LayerNormalization()(x)
        masks = {"attention_mask": real} if memory is None else {"use_causal_mask": True}
        x = x + _stock_attention(shape)(y, y, **masks)
        if memory is not None:
            y = layers.LayerNormalization()(x)
            x = x + _stock_attention(shape)(y, memory, attention_mask=real)
        hidden = layers.Dense(shape.ffn_dim, "gelu")(layers.LayerNormalization()(x))
        x = x + layers.Dense(shape.dim)(hidden)
    return layers.LayerNormalization()(x)


def _stock_attention(shape):
    return layers.MultiHeadAttention(shape.heads, shape.dim // shape.heads)


def _with_positions(shape, x):
    return x + ops.cast(ka.sinusoids(np.arange(shape.length), shape.dim), x.dtype)


def _ids(shape):
    return keras.Input((shape.length,), dtype="int32")


def _generated(shape, symbol):
    size = (shape.batch, *symbol.shape[1:])
    is_ids = symbol.dtype == "int32"
    return (np.random.randint(1, shape.vocab, size) if is_ids else np.random.rand(*size)).astype(
        symbol.dtype
    )
