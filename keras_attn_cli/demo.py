"""`keras-attn demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from keras_attn_cli import options
from keras_attn_cli.console import import_zoo, print_json, say
from keras_attn_cli.numbers import number_pairs
from keras_attn_cli.plot import PICTURES
from keras_attn_cli.tuning import tune_for_training

_TRAINING_PAIRS, _UNSEEN_PAIRS, _SHOWN = 20_000, 500, 6


def demo(
    output: Annotated[Path | None, Option(help="Also keep the model, as a .keras file.")] = None,
    picture: Annotated[Path, Option(help="Where to draw an alignment.")] = Path(
        "demo-alignment.png"
    ),
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Train a tiny translator from English numbers to German ones, and try it on new ones."""
    if output is not None:
        options.require_writable(output, ".keras")
    options.require_writable(picture, *PICTURES, flag="--picture")
    say(f"Training a translator on {_TRAINING_PAIRS:,} numbers, from English words to German.")
    tune_for_training()
    zoo = import_zoo()
    import keras

    from keras_attn import plots
    from keras_attn_cli import fitting

    keras.utils.set_random_seed(seed)
    pairs = number_pairs(_TRAINING_PAIRS + _UNSEEN_PAIRS, seed)
    corpus, unseen = zoo.ParallelText(pairs[_UNSEEN_PAIRS:]), pairs[:_UNSEEN_PAIRS]
    model = zoo.Translator.from_corpus(
        corpus, "tiny", vocab_size=400, dropout=0.0, batch_tokens=600, warmup_steps=50
    )
    # The minutes matter only on a machine that is too slow for the epochs.
    fitting.fit_and_save(model, corpus, output, {"minutes": 2, "epochs": 3})

    translations = model.translate([source for source, _ in unseen])
    results = [(*pair, found) for pair, found in zip(unseen, translations, strict=True)]
    accuracy = sum(found == expected for _, expected, found in results) / len(results)
    for source, expected, found in results[:_SHOWN]:
        if json:
            print_json({"source": source, "text": found, "expected": expected})
        else:
            print(f"{source}\n  -> {found}" + ("" if found == expected else f" (not {expected})"))
    if json:
        print_json({"accuracy": accuracy, "unseen": len(results)})
    else:
        print(f"Accuracy on {len(results)} unseen numbers: {accuracy:.1%}")
    longest = max(results[:_SHOWN], key=lambda result: len(result[0].split()))
    plots.alignment(model.attention_maps(longest[0], longest[2])).savefig(picture)
    say(f"{picture} shows the English words that each German piece looks at.")
