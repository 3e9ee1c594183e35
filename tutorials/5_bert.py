# %% [markdown]
# # BERT: pretrain once, fine-tune for anything
#
# BERT is an encoder that first learns from plain text, by filling in hidden words. A small head on
# top then turns it to a task. We pretrain a tiny one, fine-tune it four ways, and then ask the real
# BERT what "it" refers to.
#
# The text is Multi30k's photo captions (Elliott et al. 2016). It is downloaded, as are 530 MB of
# models. Our labels are made from the captions by rules, so the scores only show that
# each head learns.

# %%
import os
import random
import re

import keras

import keras_attn as ka
import zoo

SMALL = bool(os.environ.get("TUTORIAL_SMALL"))  # Only tries the code.
keras.utils.set_random_seed(0)

captions = [english for english, _ in zoo.ParallelText.multi30k()][: 300 if SMALL else None]

# %% [markdown]
# ## Pretraining
#
# In each text, 15% of the pieces are chosen, and most of those are replaced by `[MASK]`. The model
# sees both sides of a gap, and must name what was there. It also gets each text in two parts, and
# must say whether the second really follows the first.

# %%
documents = zoo.Documents(captions)
sizes = {"num_layers": 1, "optimizer": "adam"} if SMALL else {"learning_rate": 1e-3}
no_dropout = {"dropout": 0.0, "attention_dropout": 0.0}  # It has no time to learn by heart.
bert = zoo.Bert.from_corpus(documents, "tiny", vocab_size=3000, **no_dropout, **sizes)
bert.compile()
bert.fit(documents, minutes=3, steps=2 if SMALL else None, verbose=2)
bert.save("tiny-bert.keras")

for text in ("A man is playing the [MASK] on stage.", "Two dogs [MASK] through the snow."):
    print(text, [f"{one.text} {one.score:.2f}" for one in bert.fill(text, top_k=3)])

# %% [markdown]
# ## Fine-tuning
#
# Every task goes the same way: load the encoder with a new head, and train all of it a little. We
# hold the first fifth of the examples back, for the score and to look at. A model of two
# layers and three minutes gets a good part of them wrong.


# %%
def fine_tune(task, kind, examples, epochs=3, start="tiny-bert.keras", **settings):
    examples = examples[: 20 if SMALL else 6000]
    train, test = kind(examples[len(examples) // 5 :]), kind(examples[: len(examples) // 5])
    labels = getattr(train, "labels", None)
    model = zoo.load(start, task, labels, **{"learning_rate": 5e-4, "warmup_steps": 30, **settings})
    model.compile()
    model.fit(train, epochs=1 if SMALL else epochs, verbose=0)
    print({name: round(score, 1) for name, score in model.score(test).items()})
    return model


# %% [markdown]
# ### Pairs
#
# Two texts go in together, as `[CLS] first [SEP] second [SEP]`, and the head reads the vector above
# `[CLS]`. Are these the two halves of one caption?


# %%
def halves(caption):
    words = caption.split()
    return " ".join(words[: len(words) // 2]), " ".join(words[len(words) // 2 :])


pairs = []
for number, caption in enumerate(captions):
    other = caption if number % 2 else random.choice(captions)
    pairs.append(((halves(caption)[0], halves(other)[1]), "same" if number % 2 else "mixed"))
model = fine_tune("classify", zoo.LabelledTexts, pairs)
for pair, label in pairs[:4]:
    print(pair, f"is {label}; the model says {model.classify(pair).label}")

# %% [markdown]
# ### Sentences
#
# With one text, the same head classifies it. Is this caption in order, or have two words been
# swapped?


# %%
def swapped(caption):
    words, (a, b) = caption.split(), random.sample(range(len(caption.split())), 2)
    words[a], words[b] = words[b], words[a]
    return " ".join(words)


sentences = [(c, "fine") if n % 2 else (swapped(c), "swapped") for n, c in enumerate(captions)]
model = fine_tune("classify", zoo.LabelledTexts, sentences)
for text, label in sentences[:4]:
    print(f"{text!r} is {label}; the model says {model.classify(text).label}")

# %% [markdown]
# ### Answers
#
# This head gives each piece of the context two scores: for being the start of the answer, and for
# being its end. So an answer is always a span of the context.

# %%
COLOURS = "red blue green yellow black white orange pink brown purple gray".split()
CLOTHES = "shirt jacket hat dress pants shorts coat helmet".split()
GARMENT = re.compile(rf"\b({'|'.join(COLOURS)}) ({'|'.join(CLOTHES)})\b")
questions = []
for caption in captions:
    garments = list(GARMENT.finditer(caption))
    # With only one garment, the model would not need to read the question.
    if len({found[2] for found in garments}) == len(garments) > (0 if SMALL else 1):
        for found in garments:
            answers = [(found[1], found.start())]
            questions.append((f"What color is the {found[2]}?", caption, answers))
model = fine_tune("answer", zoo.Questions, questions, epochs=4, batch_size=16)

# %% [markdown]
# That is about chance: our model finds a colour, but 330 examples do not teach it to pick the one
# in the question. That takes more pretraining than three minutes. Here is the same call on MiniLM,
# an encoder of six layers that others have pretrained on a great deal of text.

# %%
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
if not SMALL:
    settings = {"learning_rate": 2e-4, "batch_size": 16, "dropout": 0.0}
    model = fine_tune("answer", zoo.Questions, questions, epochs=4, start=MINILM, **settings)
for question, context, _ in questions[:4]:
    print(context, question, model.answer(question, context).text)

# %% [markdown]
# ### Tags
#
# The last head labels every word. `B-` begins an entity, and `O` is outside any.

# %%
TAGS = dict.fromkeys(COLOURS, "B-COLOR") | dict.fromkeys(CLOTHES, "B-CLOTHING")
split = (re.findall(r"\w+|[.,]", caption) for caption in captions)
tagged = [(words, [TAGS.get(word, "O") for word in words]) for words in split]
model = fine_tune("tag", zoo.TaggedSentences, tagged, epochs=1)
spans = model.tag("A woman in a green coat and a white hat waits for the bus.")
print([(span.text, span.label) for span in spans])

# %% [markdown]
# ## What does "it" look at?
#
# Captions have few pronouns, so for this we load the real BERT. We search its heads for the one in
# which "it" attends most to "animal".

# %%
name = MINILM if SMALL else "google-bert/bert-base-uncased"
maps = zoo.load(name).attention_maps("The animal didn't cross the street because it was too tired.")
it, animal = (maps[0].queries.index(word) for word in ("it", "animal"))
layer = max(maps, key=lambda one: one.weights[:, it, animal].max())
head = int(layer.weights[:, it, animal].argmax())
print(f"layer {layer.layer}, head {head}: {layer.weights[head, it, animal]:.0%} of the weight")

figure = ka.plots.heads(layer)
figure.savefig("5_heads.png")
figure

# %% [markdown]
# In the interactive view, point at "it". One head among 144, found by searching, is a curiosity
# rather than an explanation; try the sentence with "wide" in place of "tired".

# %%
view = ka.plots.view(maps, layer.layer, head)
view.save("5_view.html")
view
