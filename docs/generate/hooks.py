"""What MkDocs calls: it adds the generated pages, and points the manual's links at them."""

import re
import sys
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))

from docs.generate import notebooks, reference  # noqa: E402

# Pages that the repository keeps outside docs/, and their places in the site.
_MOVED = {
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
    "tutorials/README.md": "tutorials/index.md",
}


def on_files(files, config):
    pages = {place: (ROOT / name).read_text("utf-8") for name, place in _MOVED.items()}
    pages |= reference.pages() | notebooks.files(config.repo_url)
    for place, content in pages.items():
        files.append(File.generated(config, place, content=content))


def on_page_markdown(markdown, page, **_):
    """The manual's links are written to work in the repository too."""
    place = page.file.src_uri
    if page.file.generated_by and place not in _MOVED.values():
        return markdown
    source = next((name for name, moved in _MOVED.items() if moved == place), f"docs/{place}")

    def relinked(found):
        target = ((ROOT / source).parent / found[1]).resolve().relative_to(ROOT).as_posix()
        target = re.sub(r"^tutorials/notebooks/(\w+)\.ipynb$", r"tutorials/\1.md", target)
        return "](" + "../" * place.count("/") + _MOVED.get(target, target).removeprefix("docs/")

    return reference.with_links(re.sub(r"\]\(([\w./-]+)(?=[)#])", relinked, markdown))
