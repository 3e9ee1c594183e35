"""Runs tutorials, and keeps their results in notebooks/: `python tutorials/run.py bert vit`.

A script is its tutorial's only source. Without names, nothing runs: the notebooks take the scripts'
text, and keep their results if the code has not changed.
"""

import base64
import gzip
import io
import json
import os
import platform
import re
import sys
import tempfile
import time
from pathlib import Path

import jupytext
import nbformat
from nbclient import NotebookClient
from PIL import Image

FOLDER = Path(__file__).resolve().parent
SCRIPTS = sorted(set(FOLDER.glob("*.py")) - {FOLDER / "run.py"})
SETTINGS = {"TF_CPU_ALLOCATOR_USE_BFC": "true", "TF_ENABLE_ONEDNN_OPTS": "1"}
INSTALL = f"""\
import os
from importlib.util import find_spec

# These make TensorFlow faster on a CPU.
os.environ.update({json.dumps(SETTINGS)})

# Where the package is: a clone's folder, a wheel, or on Colab and Kaggle a "git+https://..." URL.
SOURCE = "../.."
if not find_spec("keras_attn"):
    assert SOURCE != "../.." or os.path.exists("../../zoo"), "Set SOURCE, just above."
    %pip install {{SOURCE}}"""
# Debian has packed these files anew, so Keras's cache would refuse them.
_FASHION_MNIST_FROM_DEBIAN = """
import keras
from benchmarks import fashion_mnist

keras.datasets.fashion_mnist.load_data = fashion_mnist.load_data
"""
_FIRST_LINES, _LAST_LINES = 6, 12


def notebook_path(script: Path) -> Path:
    return FOLDER / "notebooks" / f"{script.stem}.ipynb"


def notebook(script: Path) -> nbformat.NotebookNode:
    """With no results. Its first code installs us, and whatever the introduction asks for."""
    made = jupytext.read(script, fmt="py:percent")
    others = re.findall(r"`(pip install [^`]+)`", made.cells[0].source)
    made.cells.insert(1, nbformat.v4.new_code_cell("\n%".join([INSTALL, *others])))
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    made.metadata = {"kernelspec": kernel}
    for number, cell in enumerate(made.cells):
        cell.id, cell.metadata = f"cell-{number}", {}
    return made


def code_of(made: nbformat.NotebookNode) -> list[nbformat.NotebookNode]:
    """The cells that have results: all code but the install."""
    return [cell for cell in made.cells[2:] if cell.cell_type == "code"]


def with_stored_results(script: Path) -> nbformat.NotebookNode:
    made, stored = notebook(script), nbformat.read(notebook_path(script), 4)
    if [x.source for x in code_of(made)] != [x.source for x in code_of(stored)]:
        raise ValueError(f"Its code has changed: run `python tutorials/run.py {script.stem}`.")
    for cell, old in zip(code_of(made), code_of(stored), strict=True):
        cell.outputs = old.outputs
    made.metadata = stored.metadata
    return made


def with_new_results(script: Path) -> nbformat.NotebookNode:
    made = notebook(script)
    cells, source = code_of(notebook(script)), script.read_text("utf-8")
    is_local = "KERAS_ATTN_DATA" in os.environ and "fashion_mnist" in source
    first = nbformat.v4.new_code_cell(_FASHION_MNIST_FROM_DEBIAN * is_local)
    running = nbformat.v4.new_notebook(cells=[first, *cells], metadata=made.metadata)
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | SETTINGS | _local_data(Path(folder, "keras"))
        env["PYTHONPATH"] = str(FOLDER.parent)
        start = time.monotonic()
        NotebookClient(running, timeout=None).execute(cwd=folder, env=env)
    for cell, done in zip(code_of(made), running.cells[1:], strict=True):
        cell.outputs = _small(done.outputs)
    cores = len(os.sched_getaffinity(0)) if platform.system() == "Linux" else os.cpu_count()
    made.metadata.run = {"seconds": round(time.monotonic() - start), "cores": cores}
    made.metadata.pop("language_info", None)
    return made


def _local_data(home: Path) -> dict[str, str]:
    """With KERAS_ATTN_DATA, fills Keras's cache from there, so that no data is downloaded."""
    if not (data := os.environ.get("KERAS_ATTN_DATA")):
        return {}
    for source in Path(data).glob("*/*"):
        target = home / "datasets" / source.parent.name / source.name.removesuffix(".gz")
        if source.is_file():
            target.parent.mkdir(parents=True, exist_ok=True)
            content = source.read_bytes()
            target.write_bytes(gzip.decompress(content) if source.suffix == ".gz" else content)
    return {"KERAS_HOME": str(home)}


def _small(outputs: list[nbformat.NotebookNode]) -> list[nbformat.NotebookNode]:
    """Printed text as it stands at the end, and pictures in 128 colours. Logs are left out."""
    kept = []
    for output in outputs:
        if output.get("name") == "stderr":
            print(output.text, end="", file=sys.stderr)
        elif output.output_type == "stream" and kept and kept[-1].output_type == "stream":
            kept[-1].text += output.text
        else:
            kept.append(output)
    for output in kept:
        if output.output_type == "stream":
            output.text = _as_shown(output.text)
        elif "image/png" in output.data:
            image = Image.open(io.BytesIO(base64.b64decode(output.data["image/png"])))
            image.convert("RGB").quantize(128).save(file := io.BytesIO(), "png", optimize=True)
            output.data["image/png"] = base64.b64encode(file.getvalue()).decode()
    return kept


def _as_shown(text: str) -> str:
    plain = re.sub(r"\x1b\[[\d;]*[A-Za-z]|\x08|\w+:tensorflow:.*\n", "", text).replace(
        "━" * 20, "━" * 4
    )
    lines = [line.rstrip("\r").rpartition("\r")[2].rstrip() for line in plain.strip().split("\n")]
    if len(lines) > _FIRST_LINES + _LAST_LINES + 1:
        lines[_FIRST_LINES:-_LAST_LINES] = ["..."]
    return "\n".join(lines) + "\n"


def main(names: list[str]) -> None:
    scripts = {script.stem: script for script in SCRIPTS}
    if unknown := [name for name in names if name not in scripts]:
        sys.exit(f"There is no tutorial {unknown[0]}. There are: {', '.join(scripts)}.")
    for name in names or scripts:
        made = (with_new_results if names else with_stored_results)(scripts[name])
        nbformat.validate(made)
        nbformat.write(made, notebook_path(scripts[name]))
        print(name, made.metadata.run)


if __name__ == "__main__":
    main(sys.argv[1:])
