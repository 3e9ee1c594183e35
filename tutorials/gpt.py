# %% [markdown]
# # A small GPT, then a pretrained one
#
# You will build a GPT from three layers and train it to write photo captions. Then you will
# fine-tune a published GPT on the same text, and see which predicts unseen captions better.
#
# **Time:** about 10 minutes on one CPU core. **Downloads:** a model of 350 MB, and Multi30k
# (Elliott et al. 2016).

# %%
import keras
import numpy as np
import pandas as pd
from tokenizers import ByteLevelBPETokenizer

import keras_attn as ka
import zoo

keras.utils.set_random_seed(0)
PRETRAINED = "distilbert/distilgpt2"
train, test = ([en for en, _ in zoo.ParallelText.multi30k(split)] for split in ("train", "test"))

# %% [markdown]
# ## Tokens
#
# Byte-pair encoding keeps common words whole, and spells the others in pieces. Each caption gets a
# start and an end token, and id 0 pads.

# %%
START, END = 1, 2
tokenizer = ByteLevelBPETokenizer()
tokenizer.train_from_iterator(train, 2000, special_tokens=["<pad>", "<start>", "<end>"])


def as_rows(texts):
    rows = [[START, *each.ids, END] for each in tokenizer.encode_batch(texts)]
    return keras.utils.pad_sequences(rows, padding="post")


rows = as_rows(train)
rows = rows[rows[:, 25] == 0, :25]  # Without the few long captions, there is far less padding.
print(len(rows), "captions, such as", tokenizer.encode(train[0]).tokens)

# %% [markdown]
# ## The model
#
# A GPT is an embedding, a stack of decoder blocks, and the embedding again to score the next token.
# `TokenCrossentropy` leaves the padding out of the loss. `TrainingBudget` warms the learning rate
# up, and lets it fall to 0 by the end.

# %%
embed = ka.TokenEmbedding(tokenizer.get_vocab_size(), 128)
decoder = ka.Decoder(2, attention=ka.MultiHeadAttention(4, positions="rotary"), ffn_dim=256)
tokens = keras.Input((None,), dtype="int32")
model = ka.TokenModel(keras.Model(tokens, embed.logits(decoder(embed(tokens)))))

model.compile(keras.optimizers.AdamW(4e-3, weight_decay=0.1), ka.TokenCrossentropy())
budget = ka.TrainingBudget(warmup_steps=100)
history = model.fit(rows[:, :-1], rows[:, 1:], batch_size=64, epochs=4, callbacks=[budget])

# %% [markdown]
# ## Writing
#
# To write, the model draws a token, reads it, and draws again. `Generator` does that with a cache,
# in one compiled loop. A lower temperature gives safer text.

# %%
starts = ["A dog", "Two women", "A man in"]
prompts = [[START, *tokenizer.encode(start).ids] for start in starts]
generator = ka.Generator(embed, decoder, end_id=END, banned_ids=[0, START])
for temperature in (0.5, 1.0):
    drawn = generator.sample(prompts, max_length=24, temperature=temperature, seed=0)
    for start, found in zip(starts, drawn, strict=True):
        print(temperature, start + tokenizer.decode(found.ids))

# %% [markdown]
# Here are the heads of its last block. The upper triangle is empty, as no token sees a later one.

# %%
sample = tokenizer.encode("A man in a red shirt is playing")
words = ["<start>", *(tokenizer.decode([token]) for token in sample.ids)]
ka.plots.heads(ka.attention_maps(model, np.array([[START, *sample.ids]]), words)[-1])

# %% [markdown]
# ## A pretrained GPT
#
# DistilGPT2 is made of the same layers, with 82 million weights, and has read web pages. It does
# not know that we want captions until it has trained on a few.

# %%
gpt = zoo.load(PRETRAINED)
print(gpt.generate("A dog", max_new_tokens=20, temperature=0.7, seed=0))

# %% [markdown]
# The two models cut text into different tokens, so their losses per token cannot be compared. We
# add up each one's loss over the test captions, and divide by the number of characters. As GPT-2
# has no start token, the first token of a caption is given to both, and the end is not scored.

# %%
characters = sum(len(text) for text in test)
labels = (test_rows := as_rows(test))[:, 1:].copy()
labels[:, 0] = labels[labels == END] = 0
total = model.evaluate(test_rows[:, :-1], labels, verbose=0) * np.count_nonzero(labels)


def total_loss(gpt):
    count = sum(len(ids) - 1 for ids in gpt.tokenizer.encode(test))
    return np.log(gpt.score(zoo.Documents(test))["perplexity"]) * count


losses = {"our GPT": total, "DistilGPT2": total_loss(gpt)}
gpt.compile()
gpt.fit(zoo.Documents(train[::8]), epochs=1)
losses["DistilGPT2, fine-tuned on an eighth"] = total_loss(gpt)

# %%
written = gpt.generate(starts, max_new_tokens=24, temperature=0.7, seed=0)
for start, text in zip(starts, written, strict=True):
    print(start + text)
(pd.Series(losses) / characters / np.log(2)).to_frame("bits a character").round(2)

# %% [markdown]
# Fewer bits are better. For a model that follows instructions, load
# `HuggingFaceTB/SmolLM2-135M-Instruct` and call `chat`.
