"""IOB tags, and the entities that they mark."""

import re
from collections.abc import Sequence

STANDARD = re.compile(r"(?P<mark>[BIESLU])-(?P<kind>.+)")
_SPELLINGS = (
    STANDARD,
    re.compile(r"(?P<mark>[BIES])_(?P<kind>.+)"),
    re.compile(r"(?P<kind>.+)[-_](?P<mark>[BI])"),
    re.compile(r"(?P<mark>[BI])(?P<kind>)"),
)


def parse(tag: str) -> re.Match[str] | None:
    """The "mark" and "kind" of B-PER, B_PER, PER-B or a bare B."""
    return next(filter(None, (spelling.fullmatch(tag) for spelling in _SPELLINGS)), None)


def inside(tag: str) -> str:
    """The tag that continues an entity which `tag` begins."""
    found = parse(tag)
    return f"{tag[: found.start('mark')]}I{tag[found.end('mark') :]}" if found else tag


def entities(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """(type, first word, word after the last), from IOB1, IOB2, IOBES or tags with no mark."""
    found: list[tuple[str, int, int]] = []
    is_open = False
    for index, tag in enumerate(tags):
        mark, kind = (x["mark"], x["kind"] or "entity") if (x := parse(tag)) else ("I", tag)
        if tag != "O" and is_open and mark in "IEL" and found[-1][0] == kind:
            found[-1] = (kind, found[-1][1], index + 1)
        elif tag != "O":
            found.append((kind, index, index + 1))
        is_open = tag != "O" and mark in "BI"
    return found


def as_iob2(tags: Sequence[str]) -> list[str]:
    """Rewrites IOB1 and IOBES. Tags in any other spelling stay as they are."""
    result = list(tags)
    if all(tag == "O" or STANDARD.fullmatch(tag) for tag in tags):
        for kind, start, end in entities(tags):
            result[start:end] = [f"B-{kind}"] + [f"I-{kind}"] * (end - start - 1)
    return result
