import re

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.one_backend

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/layers.md", "docs/long-inputs.md"])
def test_the_samples_about_layers_run(page):
    samples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    names = {}
    exec("".join(sample for sample in samples if "zoo" not in sample), names)
    assert names["model"].compiled


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([\w./-]+)[)#]", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
