"""Reads a library's public API from the pages that rustdoc wrote to a directory.

api.py list PAGES                               prints it, one item a line
api.py compare OLD_PAGES NEW_PAGES CHANGELOG    fails on a break that is not announced
api.py features OLD_TOML NEW_TOML CHANGELOG     the same for Cargo's features

A break is a promise of the old API that is gone or changed. It is announced if its name
stands in backticks under "Breaking changes" in the changelog's section "Unreleased".
"""

import html
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# The listing shows these. The other automatic traits come and go with the compiler.
LISTED_TRAITS = ("Send", "Sync", "Unpin")
PROMISED_TRAITS = (*LISTED_TRAITS, "UnwindSafe", "RefUnwindSafe")
WRITTEN = ('id="implementations"', 'id="trait-implementations"')
AUTOMATIC = 'id="synthetic-implementations"'


class Promise(NamedTuple):
    item: str
    """A type or function by its path in the crate, or a feature."""
    name: str
    """What the changelog calls it: the item, `Item::member` or `Item: Trait`."""
    text: str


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


def declared(item: str, declaration: str) -> Iterator[Promise]:
    """A declaration must stay as it is, but a non-exhaustive enum may grow at its end."""
    whole = re.sub(r" ?Show \d+ variants", "", exact(declaration))
    whole = re.sub(r"(\(| \{ )/\* private fields \*/(\);| \})", " { private }", whole)
    enum = re.fullmatch(r"(.*non_exhaustive.*pub enum [^{]*) \{ ?(.*), ?\}", whole)
    if enum is None:
        yield Promise(item, item, whole)
        return
    yield Promise(item, item, enum[1])
    variants = re.split(r", (?![^({]*[)}])", enum[2])
    # A cast shows the position of a variant, unless some variant has fields.
    is_castable = all(re.fullmatch(r"\w+( = .*)?", variant) for variant in variants)
    for position, variant in enumerate(variants):
        name = re.findall(r"\b[A-Z]\w*", variant)[0]
        place = f" at {position}" if is_castable else ""
        yield Promise(item, f"{item}::{name}", f"variant {variant}{place}")


def implemented(item: str, section: str) -> Iterator[Promise]:
    """The traits and methods in a section. A member counts with the bounds of its `impl`."""
    block = ""
    trait = None
    for header in map(exact, headers(section, PROMISED_TRAITS)):
        if header.startswith("impl"):
            block = header
            trait = re.search(r"(\w+)(?:<(?:(?! for ).)*>)? for ", block)
        if trait:
            yield Promise(item, f"{item}: {trait[1]}", f"{block} {{ {header} }}")
        elif member := re.match(r"pub .*?(\w+)[<(:]", header):
            name = f"{item}::{member[1]}"
            yield Promise(item, name, f"{block} {{ {header} }}")
            # Becoming `const` breaks nobody.
            plain = header.replace("const fn", "fn")
            yield Promise(item, name, f"{block} {{ {plain} }}")


def promises(root: Path) -> set[Promise]:
    """All that a program can rely on."""
    found: set[Promise] = set()
    for path, declaration, sections in pages(root):
        item = path.removeprefix(f"{root.name}::")
        found.update(declared(item, declaration))
        for section in sections:
            found.update(implemented(item, section))
    if not found:
        sys.exit(f"api: no items under {root}")
    return found


def features(manifest: Path) -> set[Promise]:
    """Each feature, and each feature that it turns on."""
    table = tomllib.loads(manifest.read_text(encoding="utf-8")).get("features", {})
    found: set[Promise] = set()
    for feature, others in table.items():
        name = f"fairlock/{feature}"
        found.add(Promise(name, name, "a feature"))
        for other in table.keys() & others:
            found.add(Promise(name, name, f"turns on {other}"))
    return found


def announced(changelog: Path) -> set[str]:
    """The names in backticks among the breaking changes that are not yet released."""
    names: set[str] = set()
    version = ""
    heading = ""
    for line in changelog.read_text(encoding="utf-8").splitlines():
        if line.startswith("## "):
            version = line.strip()
        if line.startswith(("## ", "### ")):
            heading = line.strip()
        elif (version, heading) == ("## Unreleased", "### Breaking changes"):
            names.update(re.findall(r"`([^`]+)`", line))
    return names


def unannounced(old: set[Promise], new: set[Promise], names: set[str]) -> list[str]:
    """An item that is gone takes its members along. Otherwise each needs its own name."""
    remaining = {promise.item for promise in new}
    breaks = set()
    for promise in old - new:
        if promise.item in remaining:
            breaks.add((promise.name, promise.text))
        else:
            breaks.add((promise.item, "is gone"))
    return [f"`{name}` {what}" for name, what in sorted(breaks) if name not in names]


def main() -> None:
    command, *arguments = sys.argv[1:]
    paths = [Path(argument) for argument in arguments]
    if command == "list":
        print(*listing(paths[0]), sep="\n")
        return
    read = {"compare": promises, "features": features}[command]
    old, new, changelog = paths
    if breaks := unannounced(read(old), read(new), announced(changelog)):
        complaint = (
            "api: these were released, and are gone or changed. Restore each, or give its name and"
            f' the upgrade step in {changelog}, under "Unreleased" and "Breaking changes":'
        )
        sys.exit("\n  ".join([complaint, *breaks]))


if __name__ == "__main__":
    main()
