"""Print docs/api.md, from the declarations and comments of the headers that users call."""

import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HEADERS = {
    "engine": "evaluate train context open_model open_dataset recipe_reader",
    "eval": "report smoothing",
    "train": "run",
    "report": "table",
    "attacks": "attack threat pgd",
    "nn": "classifier",
    "data": "dataset",
    "core": "monitor",
}
INTRODUCTION = """# API reference

This page has the C++ calls that programs make. [Embedding](embedding.md) shows how they fit
together, and names the base class of each kind of plugin. Every other attack, defense and base
class is described in its own header. Name the members of options and batches in braces, since more
may be added.

`python docs/make_api.py > docs/api.md` writes this page from the headers."""
TOKENS = re.compile(r"//.*|\"(?:\\.|[^\"])*\"|[{}()]")


def closing(text: str, opening: int) -> int:
    depth = 0
    for token in TOKENS.finditer(text, opening):
        depth += (token[0] in ("{", "(")) - (token[0] in ("}", ")"))
        if depth == 0:
            return token.end()
    raise ValueError(f"unbalanced brackets: {text[opening:]}")


def without_bodies(text: str) -> str:
    """Also without the lists of initialisers before them."""
    start = re.compile(r"//.*|(?<=\))((?: const| override| final| noexcept)*)\s+(:\s|\{)")
    position = 0
    while found := start.search(text, position):
        position = found.end()
        if found[2] is None:
            continue
        end = found.start(2)
        while text[end] != "{" or not text[end - 1].isspace():
            end = closing(text, end) if text[end] in "({" else end + 1
        text = text[: found.end(1)] + ";" + text[closing(text, end) :]
        position = found.end(1)
    return text


def sections(header: Path) -> Iterator[str]:
    text = re.sub(r"^#(pragma|include).*\n", "", header.read_text(), flags=re.M)
    text = re.sub(r"\n+ private:\n.*?\n(?=};)", "\n", text, flags=re.S)
    text = re.sub(r"^(struct|class) \w*State \{.*?^};\n", "", text, flags=re.S | re.M)
    text = re.sub(r"\n+ +void visit\(Fields& field\);", "", without_bodies(text))
    yield f"### `<temper/{header.relative_to(ROOT)}>`"
    yield "```cpp\n" + re.sub(r"\n{3,}", "\n\n", text).strip() + "\n```"


def main() -> None:
    parts = [INTRODUCTION, " · ".join(f"[{folder}](#{folder})" for folder in HEADERS)]
    for folder, names in HEADERS.items():
        parts.append(f"## {folder}")
        for name in names.split():
            parts += sections(ROOT / folder / f"{name}.h")
    print("\n\n".join(parts))


if __name__ == "__main__":
    main()
