# %% [markdown]
# # ViT: an image is a sentence of patches
#
# You will classify a photo with a published Vision Transformer, and teach it ten kinds of clothing
# from 500 examples. Then you will train a small one from nothing.
#
# **Time:** about 9 minutes on one CPU core. **Downloads:** a model of 350 MB, and Fashion-MNIST
# (Zalando).

# %%
import keras
import matplotlib.pyplot as plt
from matplotlib import cbook

import keras_attn as ka
import zoo

keras.utils.set_random_seed(0)
PRETRAINED = "google/vit-base-patch16-224"

# %% [markdown]
# ## A photo
#
# ViT-B/16 knows ImageNet's 1,000 classes. Put the path of your own photo here; the model carries
# its way of resizing.

# %%
photo = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)  # It comes with Matplotlib.
model = zoo.load(PRETRAINED)
scores = model.classify(photo).scores
for label in sorted(scores, key=scores.get, reverse=True)[:3]:
    print(f"{scores[label]:5.1%}  {label}")

# %% [markdown]
# Where did it look? One layer's attention says little, as its tokens are already mixtures.
# *Rollout* (Abnar and Zuidema 2020) multiplies the layers' weights, back to the pixels.

# %%
ka.plots.rollout(model.attention_maps(photo), model.read_image(photo))

# %% [markdown]
# ## Your own classes
#
# With few images, freeze the encoder and train only a new head. For your own, put each class in a
# folder and use `zoo.LabelledImages.from_folder`. A smaller `image_size` is much faster.

# %%
NAMES = "top trouser pullover dress coat sandal shirt sneaker bag boot".split()
(images, labels), (test_images, test_labels) = keras.datasets.fashion_mnist.load_data()


def examples(images, labels):
    return zoo.LabelledImages.from_arrays(images, [NAMES[label] for label in labels])


few = examples(images[:500], labels[:500])
model = zoo.load(PRETRAINED, labels=few.labels, freeze=True, image_size=96)
model.compile()
model.fit(few, epochs=1)
print(f"{model.score(examples(test_images[:500], test_labels[:500]))['accuracy']:.1f}% are right")

# %% [markdown]
# ## How it works
#
# The image is cut into squares. One matrix turns each square's pixels into a token's vector, and a
# position is added, just as for a word. With squares of 4 pixels, this boot is a sentence of 49
# tokens. One more, the *class token*, gathers from them by attention, and the head reads it alone.

# %%
patches = images[0].reshape(7, 4, 7, 4).swapaxes(1, 2).reshape(49, 4, 4)
figure, grid = plt.subplots(7, 7, figsize=(3, 3))
for axes, patch in zip(grid.flat, patches, strict=True):
    axes.imshow(patch, cmap="grey", vmin=0, vmax=255)
    axes.axis("off")
plt.show()

# %% [markdown]
# ## From nothing
#
# With 60,000 images, a ViT of 139,000 weights can learn the task alone. The confusion matrix shows
# which classes it mixes up.

# %%
train = examples(images, labels)
model = zoo.ViT.from_corpus(train, size="micro")
model.compile()
model.fit(train, minutes=4)
report = model.score(examples(test_images, test_labels))
print(f"{report['accuracy']:.1f}% of the {len(test_labels):,} test images are right")
ka.plots.confusion(report)
