"""Prints the library's public API, one item a line, from the pages that rustdoc wrote to a directory."""

import html
import re
import sys
from pathlib import Path

# Callers can rely on these. The other automatic traits come and go with the compiler.
AUTO_TRAITS = ("Send", "Sync", "Unpin")


def text(markup: str) -> str:
    plain = html.unescape(re.sub(r"<[^>]+>", "", markup.replace("<div", " <div")))
    return " ".join(plain.split()).replace("( ", "(").replace(", )", ")")


def headers(markup: str) -> list[str]:
    return [
        text(found)
        for found in re.findall(r'class="code-header">(.*?)</h[34]>', markup, re.DOTALL)
    ]


def items(page: str) -> list[str]:
    declaration = re.search(r'<pre class="rust item-decl">(.*?)</pre>', page, re.DOTALL)
    if declaration is None:
        return []
    found = [
        text(declaration[1])
        .replace(" { /* private fields */ }", "")
        .replace("(/* private fields */);", "")
    ]
    for section in page.split("<h2 ")[1:]:
        if section.startswith(('id="implementations"', 'id="trait-implementations"')):
            kept = ("pub ", "impl", "type ")
            found += [header for header in headers(section) if header.startswith(kept)]
        elif section.startswith('id="synthetic-implementations"'):
            found += [
                h
                for h in headers(section)
                if any(f" {name} for " in h for name in AUTO_TRAITS)
            ]
    return [item for item in found if "StructuralPartialEq" not in item]


def main() -> None:
    root = Path(sys.argv[1])
    for path in sorted(root.rglob("*.*.html")):
        name = "::".join(
            ["fairlock", *path.relative_to(root).parent.parts, path.name.split(".")[1]]
        )
        for item in items(path.read_text(encoding="utf-8")):
            print(f"{name}: {item}")


if __name__ == "__main__":
    main()
