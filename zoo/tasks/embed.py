"""One vector for a text or an image."""

from collections.abc import Iterable, Sequence

import numpy as np

from zoo.configs.bert import BertConfig
from zoo.data.labelled import LabelledTexts
from zoo.errors import InputError
from zoo.processors.images import as_images
from zoo.processors.rows import cut_to_fit
from zoo.processors.subwords import Framed, Subwords
from zoo.processors.texts import as_texts
from zoo.tasks import metrics
from zoo.tasks.engines import ImageEngine, TextEngine
from zoo.tasks.reports import Mistake, Report
from zoo.tasks.steps import ImageFile, image_outputs


class TextEmbedder(TextEngine):
    def embed(
        self, texts: str | Iterable[str], *, batch_size: int = 32, prompt_name: str | None = None
    ) -> np.ndarray:
        """(texts, dim) vectors: the mean over tokens, unless the checkpoint pools otherwise.

        `prompt_name` chooses one of `config.prompts`, such as "query", in place of the default.

        The model takes `batch_size` texts at once.

        >>> zoo.load("sentence-transformers/all-MiniLM-L6-v2").embed(["A dog.", "A cat."]).shape
        (2, 384)
        """
        prompts = dict(self.config.prompts)
        if prompt_name is not None and prompt_name not in prompts:
            raise InputError(
                f"There is no prompt named {prompt_name!r}, only {list(prompts)}. Give `prompts` "
                "to `zoo.load`."
            )
        prompt = None if prompt_name is None else prompts[prompt_name]
        found = vectors(self, as_texts("texts", texts), prompt, batch_size)
        return found[0] if isinstance(texts, str) else found


class ImageEmbedder(ImageEngine):
    def embed(
        self, images: ImageFile | Iterable[ImageFile | np.ndarray], *, batch_size: int = 32
    ) -> np.ndarray:
        """(images, dim) vectors: the class token or the patches' mean, after the last norm.

        The model takes `batch_size` images at once.

        >>> zoo.load("facebook/dinov2-small").embed([np.zeros((30, 40, 3), "uint8")]).shape
        (1, 384)
        """
        items, is_one = as_images("images", images)
        found = finish(image_outputs(self, "embedding", items, batch_size), self.config.dim)
        return found[0] if is_one else found


def prepare(
    config: BertConfig, tokenizer: Subwords, texts: Sequence[str], prompt: str | None = None
) -> list[Framed]:
    prompt = config.prompt if prompt is None else prompt
    if prompt and not config.pools_prompt:
        raise InputError("This model leaves a prompt out of its pooling, which is not supported.")
    texts = [prompt + (text.strip() if config.strip else text) for text in texts]
    texts = [tokenizer.lower(text) if config.lowercase else text for text in texts]
    return cut_to_fit(config, tokenizer, texts)


def finish(found: Iterable[np.ndarray], dim: int) -> np.ndarray:
    return np.array(list(found), "float32").reshape(-1, dim)


def vectors(
    model: TextEngine, texts: Sequence[str], prompt: str | None, batch_size: int
) -> np.ndarray:
    rows = prepare(model.config, model.tokenizer, texts, prompt)
    return finish(model._run("embedding", rows, batch_size), model.config.embedding_dim)


def retrieval_prompts(config: BertConfig) -> tuple[str, str]:
    """Those before a query and before a passage."""
    given = {name: prompt for name, prompt in config.prompts if prompt}
    passages = [given[name] for name in ("document", "passage", "corpus") if name in given]
    return given.get("query", config.prompt), next(iter(passages), config.prompt)


def scored_pairs(data: LabelledTexts) -> list[tuple[str, str]]:
    pairs = [text for text, _ in data if not isinstance(text, str)]
    if len(pairs) != len(data):
        raise InputError(
            "A model without a head takes pairs of texts, as in `zoo.TextPairs(zip(queries, "
            "passages))`, or pairs with scores. To classify, give `labels` to `zoo.load`."
        )
    return pairs


def score(model: TextEmbedder, data: LabelledTexts, batch_size: int) -> Report:
    """A pair is as wrong as its places in the two orders are apart."""
    from scipy.stats import rankdata

    pairs, expected = scored_pairs(data), data.scores
    first, second = (model.embed(side, batch_size=batch_size) for side in zip(*pairs, strict=True))
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    found = ((first * second).sum(1) / lengths).tolist()
    gaps = np.abs(rankdata(expected) - rankdata(found)).tolist()
    rows = enumerate(zip(pairs, expected, found, gaps, strict=True))
    mistakes = (Mistake(index, *row) for index, row in rows if row[-1])
    return Report(metrics.correlation(expected, found), mistakes)
