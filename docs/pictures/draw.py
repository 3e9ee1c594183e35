"""Draws the manual's pictures: python docs/pictures/draw.py"""

import shutil
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import keras_attn as ka
import zoo

HERE = Path(__file__).parent

text, prefix = "The boy has bought a red bicycle.", "translate English to German: "
maps = zoo.load("google-t5/t5-small").attention_maps(text, prefix=prefix)
ka.plots.alignment(maps, layer=5, head=5).savefig(HERE / "alignment.png")
ka.plots.heads(maps[-1], columns=4).savefig(HERE / "heads.png", dpi=90)
ka.plots.positions(ka.sinusoids(np.arange(60), 64)).savefig(HERE / "positions.png", dpi=80)
ka.plots.mask(ka.window_mask(10, 4, causal=True)).savefig(HERE / "mask.png", dpi=90)

text = "The animal didn't cross the street because it was too tired"
maps = zoo.load("google-bert/bert-base-uncased").attention_maps(text)
with sync_playwright() as driver:
    browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 620, "height": 430}, offline=True)
    page.set_content(ka.plots.view(maps, layer=8, head=10).html)
    page.locator("#queries").get_by_text("it", exact=True).hover()
    page.screenshot(path=HERE / "view.png")
