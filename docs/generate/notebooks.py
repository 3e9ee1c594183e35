"""A page for each tutorial, from its notebook, with the pictures and the notebook beside it."""

import base64
import html
import re

import nbformat

from docs.generate import reference
from tutorials import run

_WITHOUT_A_URL = "Its first code cell installs the package from `SOURCE`: set that to the git URL."


def files(repo_url: str | None) -> dict[str, str | bytes]:
    """With the repository's address, each notebook installs the package from there."""
    made = {}
    for script in run.SCRIPTS:
        name, notebook = script.stem, run.with_stored_results(script)
        title, install, *cells = notebook.cells
        if repo_url:
            install.source = install.source.replace('"../.."', f'"git+{repo_url}"', 1)
        button = f"[Download the notebook]({name}.ipynb){{ .md-button download }}"
        parts = [title.source, button, "" if repo_url else _WITHOUT_A_URL]
        for cell in cells:
            if cell.cell_type == "markdown":
                parts.append(reference.with_links(cell.source))
                continue
            parts.append(f"```python\n{cell.source}\n```")
            for output in cell.outputs:
                if picture := output.get("data", {}).get("image/png"):
                    place = f"{name}-{len(parts)}.png"
                    made[f"tutorials/{place}"] = base64.b64decode(picture)
                    parts.append(f"![The picture that this code draws]({place}){{ .figure }}")
                else:
                    parts.append(_shown(output))
        made[f"tutorials/{name}.md"] = "\n\n".join(parts)
        made[f"tutorials/{name}.ipynb"] = nbformat.writes(notebook)
    return made


def _shown(output: nbformat.NotebookNode) -> str:
    if table := re.search(
        r"(?s)<table.*?>(.*)</table>", output.get("data", {}).get("text/html", "")
    ):
        return f"<table>{table[1]}</table>"  # Without pandas's own style.
    text = output.get("text") or output.data["text/plain"]
    return f'<pre class="output"><code>{html.escape(text.rstrip())}</code></pre>'
