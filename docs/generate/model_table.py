"""Writes the table in docs/models.md from the registry: `python -m docs.generate.model_table`."""

import re
from pathlib import Path

import zoo
from zoo.export.formats import formats_for
from zoo.families import FAMILIES

PAGE = Path(__file__).parents[1] / "models.md"
# The task methods that a head gives beside its own.
_ALSO = {
    zoo.BertConfig: {"classify": ["regress"], "embed": ["rank"]},
    zoo.TranslatorConfig: {"translate": ["summarize", "generate"]},
    zoo.LanguageModelConfig: {"generate": ["chat"]},
}


def page() -> str:
    rows = ["| family | tasks | a checkpoint that was run | exports |", "|---|---|---|---|"]
    for name, family in sorted(FAMILIES.items()):
        heads, also = set(family.architectures.values()), _ALSO.get(family.config_class, {})
        tasks = sorted(heads.union(*(also.get(head, []) for head in heads)))
        formats = sorted({format for head in heads for format in formats_for(head, name)})
        run = f"`{family.published[0]}`" if family.published else "none; random weights only"
        rows.append(f"| {name} | {', '.join(tasks)} | {run} | {', '.join(formats)} |")
    return re.sub(r"(?m)(^\|.*\n)+", "\n".join(rows) + "\n", PAGE.read_text("utf-8"), count=1)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
