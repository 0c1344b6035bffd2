"""Reads a library's public API from the pages that rustdoc wrote to a directory.

api.py list PAGES                     prints it, one item a line
api.py compare OLD_PAGES NEW_PAGES    fails if a promise of the old one is gone or changed
api.py features OLD_TOML NEW_TOML     the same for Cargo's features
"""

import html
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

# The listing shows these. The other automatic traits come and go with the compiler.
LISTED_TRAITS = ("Send", "Sync", "Unpin")
PROMISED_TRAITS = (*LISTED_TRAITS, "UnwindSafe", "RefUnwindSafe")
WRITTEN = ('id="implementations"', 'id="trait-implementations"')
AUTOMATIC = 'id="synthetic-implementations"'


def text(markup: str) -> str:
    plain = html.unescape(re.sub(r"<[^>]+>", "", markup.replace("<div", " <div")))
    return " ".join(plain.split()).replace("( ", "(").replace(", )", ")")


def exact(markup: str) -> str:
    """The text with each type's whole path, and without the names of parameters."""
    link = (
        r'<a class="(?:struct|enum|trait|type|union)"[^>]* title="\w+ ([\w:]+)">\w+</a>'
    )
    plain = text(re.sub(link, r"\1", markup)).replace(" ⓘ", "")
    return re.sub(r"(?<=\()[a-z_]\w*: |(?<=, )[a-z_]\w*: ", "", plain)


def pages(root: Path) -> Iterator[tuple[str, str, list[str]]]:
    """Each item's path, its declaration and the sections of its page."""
    for path in sorted(root.rglob("*.*.html")):
        page = path.read_text(encoding="utf-8")
        if found := re.search(r'item-decl">(.*?)</pre>', page, re.DOTALL):
            parts = [root.name, *path.relative_to(root).parent.parts]
            name = "::".join([*parts, path.name.split(".")[1]])
            yield name, found[1], page.split("<h2 ")[1:]


def headers(section: str, automatic: tuple[str, ...]) -> Iterator[str]:
    """The markup of each `impl` in a section, and of the members that it adds."""
    for markup in re.findall(r'class="code-header">(.*?)</h[34]>', section, re.DOTALL):
        plain = text(markup)
        if section.startswith(WRITTEN) and "StructuralPartialEq" not in plain:
            if plain.startswith(("pub ", "impl", "type ")):
                yield markup
        elif section.startswith(AUTOMATIC) and any(
            f" {name} for " in plain for name in automatic
        ):
            yield markup


def listing(root: Path) -> Iterator[str]:
    for name, declaration, sections in pages(root):
        private = r" \{ /\* private fields \*/ \}|\(/\* private fields \*/\);"
        yield f"{name}: {re.sub(private, '', text(declaration))}"
        for section in sections:
            for markup in headers(section, LISTED_TRAITS):
                yield f"{name}: {text(markup)}"


def declared(declaration: str) -> list[str]:
    """A declaration must stay as it is, but a non-exhaustive enum may grow at its end."""
    whole = re.sub(r" ?Show \d+ variants", "", exact(declaration))
    whole = re.sub(r"(\(| \{ )/\* private fields \*/(\);| \})", " { private }", whole)
    enum = re.fullmatch(r"(.*non_exhaustive.*pub enum [^{]*) \{ ?(.*), ?\}", whole)
    if enum is None:
        return [whole]
    variants = re.split(r", (?![^({]*[)}])", enum[2])
    # A cast shows the position of a variant, unless some variant has fields.
    is_castable = all(re.fullmatch(r"\w+( = .*)?", variant) for variant in variants)
    return [enum[1]] + [
        f"variant {variant}" + (f" at {position}" if is_castable else "")
        for position, variant in enumerate(variants)
    ]


def promises(root: Path) -> set[str]:
    """All that a program can rely on. A member counts with the bounds of its `impl`."""
    found: set[str] = set()
    for name, declaration, sections in pages(root):
        found.update(f"{name}: {part}" for part in declared(declaration))
        for section in sections:
            block = ""
            for header in map(exact, headers(section, PROMISED_TRAITS)):
                if header.startswith("impl"):
                    block, header = header, ""
                found.add(f"{name}: {block} {{ {header} }}")
                # Becoming `const` breaks nobody.
                found.add(f"{name}: {block} {{ {header.replace('const fn', 'fn')} }}")
    if not found:
        sys.exit(f"api: no items under {root}")
    return found


def features(manifest: Path) -> set[str]:
    """Each feature, and each feature that it turns on."""
    table = tomllib.loads(manifest.read_text(encoding="utf-8")).get("features", {})
    return {f"feature {name}" for name in table} | {
        f"feature {name} turns on {other}"
        for name in table
        for other in table[name]
        if other in table
    }


def main() -> None:
    command, *paths = sys.argv[1:]
    if command == "list":
        print(*listing(Path(paths[0])), sep="\n")
        return
    old, new = map(
        {"compare": promises, "features": features}[command], map(Path, paths)
    )
    if broken := sorted(old - new):
        sys.exit(
            "\n  ".join(["api: these were released, and are gone or changed:", *broken])
        )


if __name__ == "__main__":
    main()
