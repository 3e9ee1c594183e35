"""Draws the manual's pictures: python docs/pictures/draw.py en-de.keras"""

import shutil
import sys
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import keras_attn as ka
import zoo

HERE = Path(__file__).parent

maps = zoo.load(sys.argv[1]).attention_maps("A woman watches a boy who is riding a red bicycle.")
ka.plots.alignment(maps).savefig(HERE / "alignment.png")
ka.plots.heads(maps[-1], columns=2).savefig(HERE / "heads.png", dpi=90)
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
