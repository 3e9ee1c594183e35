# %% [markdown]
# # A translator from nothing
#
# You will train the Transformer of the paper, in small, to translate photo captions from English to
# German. Then you will search with it, score it, and look at what it attends to.
#
# **Time:** about 6 minutes on one CPU core. **Downloads:** Multi30k (Elliott et al. 2016). For your
# own text, use `zoo.ParallelText.from_files("train.en", "train.de")`.

# %%
import keras

import keras_attn as ka
import zoo

keras.utils.set_random_seed(0)

corpus, held_out = (zoo.ParallelText.multi30k(split) for split in ("train", "validation"))
print(len(corpus), "pairs, such as", next(iter(corpus)))

# %% [markdown]
# ## Pieces
#
# No list holds all German words, so the model works on pieces of words. `from_corpus` learns them
# from both languages, and makes an untrained model for them. Common words stay whole.

# %%
model = zoo.Translator.from_corpus(corpus, vocab_size=4000, encoder_layers=3, decoder_layers=3)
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
history = model.fit(corpus, minutes=5, validation_data=held_out)
ka.plots.curves(history)

# %% [markdown]
# ## Beam search
#
# To translate, the decoder reads its own output. Always taking the likeliest piece is *greedy*, and
# can walk into a dead end. *Beam search* keeps several beginnings alive, and picks the best whole
# sentence. A score is the mean log-probability of the pieces.

# %%
sentence = "A boy is trying to catch a red ball."
for candidate in model.candidates(sentence, n_best=4):
    print(f"{candidate.score:6.2f}  {candidate.text}")

# %% [markdown]
# ## Alignments
#
# Nobody has told the model which word translates which. Yet to predict a German piece, its
# cross-attention goes to the English piece that it needs. German puts the second verb last, so
# look for where the line leaves the diagonal.

# %%
ka.plots.alignment(model.attention_maps(sentence))

# %% [markdown]
# ## Save and score
#
# One `.keras` file holds the weights, the settings and the pieces.

# %%
model.save("en-de.keras")
model = zoo.load("en-de.keras")
print(model.translate("Two dogs play in the snow."))

# %% [markdown]
# BLEU counts the runs of one to four words that a translation shares with a person's, from 0 to
# 100. Two good translators rarely choose the same words, so even 25 is readable.

# %%
test = zoo.ParallelText.multi30k("test")
for beam_size in (1, 4):
    print(f"beam of {beam_size}: {model.score(test, beam_size=beam_size)['bleu']:.1f} BLEU")
