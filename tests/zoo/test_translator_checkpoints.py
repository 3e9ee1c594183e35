import numpy as np
import pytest

import zoo
from tests import checkpoints
from tests.checkpoints import TEXTS, assert_agrees, torch, transformers

pytestmark = pytest.mark.filterwarnings("ignore:.*were cut there", "ignore:.*sacremoses")


def make(kind, folder):
    checkpoints.write_vocabulary("marian" if kind == "marian" else "t5", folder)
    if kind != "marian":
        config = transformers.T5Config(
            **dict(vocab_size=180, d_model=12, d_kv=5, d_ff=20, num_heads=3, num_layers=2),
            **dict(relative_attention_num_buckets=8, relative_attention_max_distance=9),
            **dict(num_decoder_layers=1 + (kind == "t5"), decoder_start_token_id=0),
            feed_forward_proj="relu" if kind == "t5" else "gated-gelu",
            tie_word_embeddings=kind == "t5",
        )
        model = transformers.T5ForConditionalGeneration(config)
        if kind == "flan-t5":
            model.lm_head.weight = torch.nn.Parameter(torch.randn(180, 12))
        return checkpoints.save(model, folder)
    pad = len(transformers.MarianTokenizer.from_pretrained(folder)) - 1
    (folder / "added_tokens.json").write_text(f'{{"<extra_id_1>": {pad + 1}}}')
    config = transformers.MarianConfig(
        **dict(vocab_size=pad + 2, d_model=12, encoder_layers=2, decoder_layers=1),
        **dict(encoder_attention_heads=3, decoder_attention_heads=2),
        **dict(encoder_ffn_dim=20, decoder_ffn_dim=16, activation_function="swish"),
        **dict(pad_token_id=pad, decoder_start_token_id=pad, eos_token_id=0),
        **dict(scale_embedding=True, forced_eos_token_id=None),
    )
    model = transformers.MarianMTModel(config)
    model.generation_config.bad_words_ids = [[pad]]
    return checkpoints.save(model, folder)


@pytest.mark.parametrize("kind", ["t5", "flan-t5", "marian"])
def test_ids_logits_and_greedy_output_are_the_references(tmp_path, kind):
    theirs, texts = make(kind, tmp_path), [*TEXTS, ">>fra<< the </s> dog <extra_id_1>"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    zoo.load(tmp_path).save(tmp_path / "model.keras")
    ours = zoo.load(tmp_path / "model.keras")
    assert ours.tokenizer.encode(texts) == tokenizer(texts)["input_ids"]
    assert ours.tokenizer.encode_targets(texts) == tokenizer(text_target=texts)["input_ids"]

    source = tokenizer(texts, padding=True, return_tensors="pt")
    target = np.random.default_rng(0).integers(3, 40, (len(texts), 13))
    target[:, 0] = ours.config.start_id
    expected = theirs(**source, decoder_input_ids=torch.tensor(target)).logits
    assert_agrees(ours({"source_ids": source["input_ids"].numpy(), "target_ids": target}), expected)

    generated = theirs.generate(**source, max_new_tokens=8, num_beams=1)
    expected = [
        text.strip() for text in tokenizer.batch_decode(generated, skip_special_tokens=True)
    ]
    assert ours.translate(texts, beam_size=1, max_length=8) == expected


@pytest.mark.one_backend
@pytest.mark.parametrize("kind", ["t5", "marian"])
def test_the_training_loss_is_the_references(tmp_path, kind):
    theirs, pairs = make(kind, tmp_path), [(TEXTS[0], "the dog"), ("a fox", TEXTS[0])]
    sources, targets = map(list, zip(*pairs, strict=True))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
    ours = zoo.load(tmp_path, label_smoothing=0.0)
    ours.compile(run_eagerly=True)
    loss = ours.evaluate(zoo.ParallelText(pairs), verbose=0)[0]
    assert loss == pytest.approx(theirs(**batch).loss.item(), rel=1e-4)
    with pytest.raises(zoo.InputError, match="is a translator"):
        zoo.load(tmp_path, "classify", ["a", "b"])


@pytest.mark.parametrize("kind", ["t5", "marian"])
def test_attention_is_the_references(tmp_path, kind):
    theirs = type(make(kind, tmp_path)).from_pretrained(tmp_path, attn_implementation="eager")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    batch = tokenizer(TEXTS[0], text_target="the dog", return_tensors="pt")
    expected = theirs(**batch, output_attentions=True)
    maps = zoo.load(tmp_path).attention_maps(TEXTS[0], "the dog")
    for side in ("encoder", "decoder", "cross"):
        found = np.stack([one.weights for one in maps if one.kind == side])
        assert_agrees(found, torch.cat(expected[f"{side}_attentions"]))
    assert maps[-1].keys == tokenizer.convert_ids_to_tokens(batch["input_ids"][0])
    assert maps[-1].queries == tokenizer.convert_ids_to_tokens(batch["labels"][0])
