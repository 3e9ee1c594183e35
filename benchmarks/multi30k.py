"""Scores an English to German translator on Multi30k as papers do: lowercased and Moses-tokenised.

The search is chosen on the validation set, and the test set is translated once.

pip install sacremoses
KERAS_ATTN_DATA=path/to/data python -m benchmarks.multi30k en-de.keras
"""

import itertools
import os
import sys
from pathlib import Path

import sacrebleu
import sacremoses

import zoo

NORMALISER, TOKENIZER = sacremoses.MosesPunctNormalizer("de"), sacremoses.MosesTokenizer("de")


def as_published(texts):
    return [TOKENIZER.tokenize(NORMALISER.normalize(x.lower()), return_str=True) for x in texts]


def papers_bleu(translations, references):
    found = as_published(translations)
    return sacrebleu.corpus_bleu(found, [references], tokenize="none", force=True).score


def main():
    model = zoo.load(sys.argv[1])
    sources, targets = zip(*zoo.ParallelText.multi30k("validation"), strict=True)
    scores = {}
    for beam_size, length_penalty in itertools.product((5, 10), (1.0, 1.4, 1.8, 2.2)):
        found = model.translate(sources, beam_size=beam_size, length_penalty=length_penalty)
        scores[beam_size, length_penalty] = papers_bleu(found, as_published(targets))
        print(f"validation, {beam_size=}, {length_penalty=}: {[*scores.values()][-1]:.2f}")

    beam_size, length_penalty = max(scores, key=scores.get)
    sources, targets = zip(*zoo.ParallelText.multi30k("test"), strict=True)
    published = Path(os.environ["KERAS_ATTN_DATA"], "multi30k", "test_2016_flickr.lc.norm.tok.de")
    found = model.translate(sources, beam_size=beam_size, length_penalty=length_penalty)
    print(f"test, as papers do: {papers_bleu(found, list(zoo.read_lines(published))):.2f}")
    print(f"test, sacreBLEU: {sacrebleu.corpus_bleu(found, [list(targets)]).score:.2f}")


if __name__ == "__main__":
    main()
