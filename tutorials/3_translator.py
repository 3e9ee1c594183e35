# %% [markdown]
# # A translator from nothing
#
# In five minutes, a model that knows no word of English or German learns to translate photo
# captions. We train it, search with it, score it, look at what it attends to, and serve it.
#
# The text is Multi30k (Elliott et al. 2016), which is downloaded. For your own, use
# `zoo.ParallelText.from_files("train.en", "train.de")`.

# %%
import os

import keras
import matplotlib.pyplot as plt

import keras_attn as ka
import zoo

SMALL = bool(os.environ.get("TUTORIAL_SMALL"))  # Only tries the code.
keras.utils.set_random_seed(0)

corpus, held_out = (zoo.ParallelText.multi30k(split) for split in ("train", "validation"))
if SMALL:
    corpus, held_out = zoo.ParallelText(list(corpus)[:200]), zoo.ParallelText(list(held_out)[:4])
print(len(corpus), "pairs, such as", next(iter(corpus)))

# %% [markdown]
# ## Pieces
#
# No list holds all German words, so the model works on pieces of words. `from_corpus` learns them
# from both languages, and makes an untrained model for them. Common words stay whole.

# %%
layers = 1 if SMALL else 3
model = zoo.Translator.from_corpus(
    corpus, vocab_size=400 if SMALL else 4000, encoder_layers=layers, decoder_layers=layers
)
(ids,) = model.tokenizer.encode(["Ein Skateboardfahrer springt über eine Parkbank."])
print(model.tokenizer.pieces(ids), f"{model.count_params():,} parameters", sep="\n")

# %% [markdown]
# ## Training
#
# The encoder reads the English. The decoder reads the true German, one step late, and must predict
# each next piece; so all places of a sentence are learned at once. A bare `compile` takes
# the model's recipe, whose learning rate warms up and then falls to 0 as the time runs out.

# %%
model.compile()
history = model.fit(
    corpus, minutes=5, steps=2 if SMALL else None, validation_data=held_out, verbose=2
)

figure, axes = plt.subplots(figsize=(5, 3), layout="constrained")
for name in ("perplexity", "val_perplexity"):
    axes.semilogy([epoch + 1 for epoch in history.epoch], history.history[name], "o-", label=name)
axes.set(xlabel="epoch")
axes.legend()
figure.savefig("3_training.png")

# %% [markdown]
# ## Beam search
#
# To translate, the decoder reads its own output. Always taking the likeliest piece is *greedy*, and
# can walk into a dead end. *Beam search* keeps several beginnings alive, and picks the best whole
# sentence. A score is the mean log-probability of the pieces.

# %%
sentence = "A boy in a red jacket is riding a bicycle."
for candidate in model.candidates(sentence, n_best=4):
    print(f"{candidate.score:6.2f}  {candidate.text}")

# %% [markdown]
# ## BLEU
#
# BLEU counts the runs of one to four words that a translation shares with a human's, from 0 to
# 100. Two good translators rarely choose the same words, so 25 is already readable.

# %%
for beam_size in (4,) if SMALL else (1, 4):
    print(f"beam of {beam_size}:", model.score(held_out, beam_size=beam_size))

# %% [markdown]
# ## Alignments
#
# Nobody has told the model which word translates which. Yet to predict a German piece, its
# cross-attention goes to the English piece that it needs. Where the two languages differ in order,
# the line leaves the diagonal.

# %%
figure = ka.plots.alignment(model.attention_maps(sentence))
figure.savefig("3_alignment.png")
figure

# %% [markdown]
# ## Save and serve
#
# One `.keras` file holds the weights, the settings and the pieces.

# %%
model.save("en-de.keras")
print(zoo.load("en-de.keras").translate("Two dogs play in the snow."))

# %% [markdown]
# A SavedModel has the tokenizer and the beam search inside its graph. It takes text and gives
# text, with TensorFlow and tensorflow-text alone; so TensorFlow Serving can run it.

# %%
if keras.backend.backend() == "tensorflow":
    import tensorflow as tf
    import tensorflow_text  # noqa: F401 (it registers the tokenizer's operations)

    model.export("served/1", format="savedmodel")
    served = tf.saved_model.load("served/1")
    answer = served.signatures["serving_default"](text=tf.constant(["Two dogs play in the snow."]))
    print(answer["translation"][0].numpy().decode())
