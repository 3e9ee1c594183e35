"""Writes a notebook for each tutorial: `python tutorials/make_notebooks.py`. It needs jupytext."""

from pathlib import Path

import jupytext
import nbformat

FOLDER = Path(__file__).parent
INSTALL = """\
# In Colab, or wherever keras_attn is missing: put the path of a clone, or its git+https URL, below.
# %pip install path/to/keras_attn"""


def notebook(script: Path) -> str:
    made = jupytext.read(script, fmt="py:percent")
    made.cells.insert(1, nbformat.v4.new_code_cell(INSTALL))
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    made.metadata = {"kernelspec": kernel}
    for number, cell in enumerate(made.cells):
        cell.id, cell.metadata = f"cell-{number}", {}
    nbformat.validate(made)
    return nbformat.writes(made) + "\n"


if __name__ == "__main__":
    for script in sorted(FOLDER.glob("[0-9]*.py")):
        path = FOLDER / "notebooks" / f"{script.stem}.ipynb"
        path.parent.mkdir(exist_ok=True)
        path.write_text(notebook(script), encoding="utf-8")
