"""Published checkpoints beside `transformers`, on real text and photos.

KERAS_ATTN_DATA=path/to/data python benchmarks/agreement.py [logits] [tags] [greedy] [vit] [dinov2]
"""

import os
import sys
import warnings
from pathlib import Path

import keras
import numpy as np
import torch
import transformers
from PIL import Image

import zoo
from zoo.families import FAMILIES

DATA = Path(os.environ["KERAS_ATTN_DATA"])
PREFIX = "translate English to German: "
TEXT_MODELS = [
    name
    for family in FAMILIES.values()
    if family.config_class not in (zoo.ViTConfig, zoo.TranscriberConfig)
    for name in family.published
]


def reference(name: str) -> torch.nn.Module:
    architecture = transformers.AutoConfig.from_pretrained(name).architectures[0]
    return getattr(transformers, architecture).from_pretrained(name, dtype=torch.float32)


def error(ours: object, theirs: torch.Tensor) -> float:
    """The largest difference, as a share of the largest logit."""
    expected = theirs.numpy()
    return np.abs(keras.ops.convert_to_numpy(ours) - expected).max() / np.abs(expected).max()


def logits() -> None:
    tweets = zoo.TaggedSentences.from_file(DATA / "wnut17/emerging.test.annotated")
    texts = [" ".join(words) for words, _ in tweets]
    texts += [text for pair in zoo.ParallelText.multi30k("test", "de", "fr") for text in pair]
    texts += {context for _, context, _ in zoo.Questions.from_file(DATA / "xquad/xquad.en.json")}
    for name in TEXT_MODELS:
        ours, tokenizer = zoo.load(name), transformers.AutoTokenizer.from_pretrained(name)
        every = [*texts, f"a {tokenizer.mask_token or '<extra_id_0>'} b"]
        pairs = zip(ours.tokenizer.encode(every), tokenizer(every)["input_ids"], strict=True)
        same = sum(a == b for a, b in pairs)

        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        batch = tokenizer(texts[:4], padding=True, return_tensors="pt")
        ids, mask = batch["input_ids"], batch["attention_mask"]
        if "translate" in ours.tasks:
            found = ours({"source_ids": ids.numpy(), "target_ids": ids[:, :8].numpy()})
            expected = reference(name)(ids, mask, decoder_input_ids=ids[:, :8])[0]
        elif "generate" in ours.tasks:
            found = ours({"token_ids": ids.numpy(), "padding_mask": mask.numpy()})
            expected = reference(name)(ids, attention_mask=mask)[0]
            found, expected = np.asarray(found)[mask.bool()], expected[mask.bool()]
        else:
            found = ours({"token_ids": ids.numpy(), "padding_mask": mask.numpy()})
            load = transformers.AutoModel.from_pretrained if ours.head is None else reference
            expected = load(name)(ids, mask)
            expected = torch.stack(expected[:2], -1) if "answer" in ours.tasks else expected[0]
        print(f"{name}: logits {error(found, expected):.1e}, same ids {same} of {len(every)}")


def tags(name: str = "dslim/bert-base-NER") -> None:
    data = zoo.TaggedSentences.from_file(DATA / "uner_ewt/en_ewt-ud-dev.iob2")
    sentences = sorted((list(words) for words, _ in data), key=len)
    tokenizer, theirs = transformers.AutoTokenizer.from_pretrained(name), reference(name)
    expected = []
    for start in range(0, len(sentences), 16):
        some = sentences[start : start + 16]
        batch = tokenizer(some, is_split_into_words=True, padding=True, return_tensors="pt")
        for row, best in enumerate(theirs(**batch).logits.argmax(-1).tolist()):
            firsts = map(batch.word_ids(row).index, range(len(some[row])))
            expected += [theirs.config.id2label[best[index]] for index in firsts]
    found = [tag for row in zoo.load(name).tag_words(sentences) for tag in row]
    same = sum(a == b for a, b in zip(found, expected, strict=True))
    print(f"{name}: same label for {same} of {len(expected)} words")


def greedy(name: str = "google-t5/t5-small") -> None:
    sources = sorted((source for source, _ in zoo.ParallelText.multi30k("test")), key=len)
    tokenizer, theirs = transformers.AutoTokenizer.from_pretrained(name), reference(name)
    expected = []
    for start in range(0, len(sources), 32):
        some = [PREFIX + text for text in sources[start : start + 32]]
        batch = tokenizer(some, padding=True, return_tensors="pt")
        generated = theirs.generate(**batch, max_new_tokens=128)
        expected += tokenizer.batch_decode(generated, skip_special_tokens=True)
    found = zoo.load(name).translate(sources, PREFIX, beam_size=1)
    # Where the model writes its unknown token, we mark the gap and the reference leaves it out.
    same = sum(a.replace("\ufffd", "") == b for a, b in zip(found, expected, strict=True))
    print(f"{name}: same greedy translation for {same} of {len(sources)} sentences")


def vit(name: str = "google/vit-base-patch16-224") -> None:
    folder, theirs = DATA / "imagenet_photos", reference(name)
    rows = [line.split("\t") for line in zoo.read_lines(folder / "labels.tsv")][1:]
    paths = [folder / "images" / row[0] for row in rows]
    ours = zoo.load(name)
    pairs = zip(ours.classify(paths), rows, strict=True)
    right = sum(found.label == ours.labels[int(row[1])] for found, row in pairs)
    print(f"{name}: {right} of {len(rows)} photos")
    for height, width in ((224, 224), (160, 224), (384, 320)):
        size = {"height": height, "width": width}
        processor = transformers.ViTImageProcessorPil.from_pretrained(name, size=size)
        batch = processor([Image.open(path) for path in paths[:2]], return_tensors="pt")
        expected = theirs(**batch, interpolate_pos_encoding=True).logits
        found = ours(ours.prepare(paths[:2], image_size=(height, width)))
        print(f"{name} at {height}x{width}: logits {error(found, expected):.1e}")


def dinov2(name: str = "facebook/dinov2-small") -> None:
    paths = sorted((DATA / "imagenet_photos/images").iterdir())[:2]
    ours, theirs = zoo.load(name), reference(name)
    for height, width, shorter in ((224, 224, 256), (168, 224, 256), (448, 336, 512)):
        sizes = {
            "size": {"shortest_edge": shorter},
            "crop_size": {"height": height, "width": width},
        }
        processor = transformers.BitImageProcessorPil.from_pretrained(name, **sizes)
        expected = theirs(**processor([Image.open(path) for path in paths], return_tensors="pt"))[0]
        found = ours(ours.prepare(paths, image_size=(height, width)))
        print(f"{name} at {height}x{width}: hidden states {error(found, expected):.1e}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    checks = {check.__name__: check for check in (logits, tags, greedy, vit, dinov2)}
    with torch.no_grad():
        for chosen in sys.argv[1:] or checks:
            checks[chosen]()
