"""The interactive view, in headless Chromium."""

import os
import shutil

import numpy as np
import pytest

import keras_attn as ka
import zoo

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = [
    pytest.mark.one_backend,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH"),
]

TOKENS = ["</script><script>alert(1)</script>", "<!--", '"it\'s" $& {{data}}', "&amp; 東京\u2028"]


@pytest.fixture
def page():
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page, trouble = browser.new_page(offline=True), []
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda found: trouble.append(found))
        page.on("request", lambda sent: sent.url.startswith("file:") or trouble.append(sent))
        yield page
        browser.close()
    assert trouble == []


def view():
    """In head h of layer n, each token looks h + n places ahead."""
    shifts = [np.stack([np.roll(np.eye(4), h + n, 1) for h in range(2)]) for n in range(2)]
    return ka.plots.view(
        [ka.AttentionMap("encoder", n, weights, TOKENS, TOKENS) for n, weights in enumerate(shifts)]
    )


def lines(page):
    """The (query, key) of each line that is drawn."""
    ends = "all => all.map(line => [line.y1, line.y2].map(y => Math.floor(y.baseVal.value / 22)))"
    return sorted(page.locator("line").evaluate_all(ends))


def test_choosing_and_pointing(page, tmp_path):
    view().save(tmp_path / "view.html")
    page.goto((tmp_path / "view.html").as_uri())
    assert page.locator("#keys .token").all_text_contents() == TOKENS
    assert len(lines(page)) == 8
    page.locator("#queries .token").nth(1).hover()
    assert lines(page) == [[1, 1], [1, 2]]

    page.select_option("#layer", label="encoder 1")
    page.get_by_role("button", name="0").click()
    page.locator("#queries .token").nth(1).hover()
    assert lines(page) == [[1, 3]]
    assert page.text_content("#status").startswith(f"<!-- looks at: {TOKENS[3]} 1.00")
    page.locator("#keys .token").nth(1).hover()
    assert lines(page) == [[3, 1]]


def test_two_views_in_a_notebook(page):
    page.set_content(2 * view()._repr_html_())
    for index in range(2):
        tokens = page.frame_locator(f"iframe >> nth={index}").locator("#queries .token")
        tokens.first.wait_for()
        assert tokens.all_text_contents() == TOKENS


@pytest.mark.skipif(not os.environ.get("KERAS_ATTN_HUB"), reason="set KERAS_ATTN_HUB=1")
def test_in_bert_it_looks_at_the_animal(page):
    text = "The animal didn't cross the street because it was too tired"
    maps = zoo.load("google-bert/bert-base-uncased").attention_maps(text)
    page.set_content(ka.plots.view(maps, layer=8, head=10).html)
    page.locator("#queries").get_by_text("it", exact=True).hover()
    assert page.text_content("#status").startswith("it looks at: animal 0.")


def test_flat_attention_over_many_tokens_still_has_lines(page):
    tokens = list(map(str, range(197)))
    flat = ka.AttentionMap("encoder", 0, np.full((2, 197, 197), 1 / 197), tokens, tokens)
    page.set_content(ka.plots.view([flat]).html)
    assert "strongest lines" in page.text_content("#status")
    page.locator("#queries .token").first.hover()
    assert len(lines(page)) == 2 * 197
    assert page.text_content("#status").endswith("0.005")
