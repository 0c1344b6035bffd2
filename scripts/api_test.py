"""Shows that api.py finds each kind of break, passes one that is announced, and lets an API grow."""

import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

LIBRARY = """
#[derive(Clone)] pub struct Lock<T>(T, u8);
impl<T: Clone> Lock<T> {
    pub fn take(&self, name: impl AsRef<str>, wait: u32) -> std::io::Error { todo!() }
    pub const fn size() -> usize { 0 }
}
impl Iterator for Lock<u8> { type Item = u8; fn next(&mut self) -> Option<u8> { None } }
#[non_exhaustive] pub enum Kind { Busy, Lost }
#[non_exhaustive] pub enum Mode { Shared, Slots(u32, u8) }
pub enum Side { Left, Right }
impl From<u8> for Side { fn from(_: u8) -> Side { Side::Left } }
pub struct Plain { pub count: u8 }
pub mod blocking { pub fn wait() {} }
"""
MANIFEST = '[features]\ndefault = ["cli"]\ncli = ["dep:clap"]\nextra = []\n'

# What is replaced, by what, and the names that the changelog must then have.
BREAKS = [
    ("pub fn wait", "fn wait", ["blocking::wait"]),
    ("mod blocking", "mod sync", ["blocking::wait"]),
    ("pub fn take", "pub async fn take", ["Lock::take"]),
    ("pub fn take", "pub unsafe fn take", ["Lock::take"]),
    ("&self, name", "&mut self, name", ["Lock::take"]),
    ("wait: u32", "wait: u64", ["Lock::take"]),
    ("std::io::Error", "std::fmt::Error", ["Lock::take"]),
    ("AsRef<str>", "AsRef<str> + Send", ["Lock::take"]),
    ("impl<T: Clone>", "impl<T: Copy>", ["Lock::size", "Lock::take"]),
    ("pub const fn", "pub fn", ["Lock::size"]),
    ("#[derive(Clone)]", "", ["Lock: Clone"]),
    ("pub struct Lock", "struct Lock", ["Lock"]),
    ("u8> for Side { fn from(_: u8", "i8> for Side { fn from(_: i8", ["Side: From"]),
    (
        "u8; fn next(&mut self) -> Option<u8>",
        "i8; fn next(&mut self) -> Option<i8>",
        ["Lock: Iterator"],
    ),
    ("(T, u8)", "(T, std::rc::Rc<u8>)", ["Lock: Send", "Lock: Sync"]),
    (
        "(T, u8)",
        "(T, std::sync::Arc<dyn Fn() + Send + Sync>)",
        ["Lock: RefUnwindSafe", "Lock: UnwindSafe"],
    ),
    ("Busy, Lost", "Busy", ["Kind::Lost"]),
    ("Busy, Lost", "Busy, Denied, Lost", ["Kind::Lost"]),
    ("Slots(u32, u8)", "Slots(u32, u16)", ["Mode::Slots"]),
    ("Left, Right", "Left, Right, Middle", ["Side"]),
    ("pub enum Side", "#[non_exhaustive] pub enum Side", ["Side"]),
    ("pub count: u8", "pub count: u8, hidden: u8", ["Plain"]),
    ("pub fn wait", "#[doc(hidden)] pub fn wait", ["blocking::wait"]),
]
GROWTH = [
    ("Busy, Lost", "Busy, Lost, Denied"),
    ("Shared, Slots", "Shared, Pool, Slots"),
    ("(T, u8);", "{ value: T, count: u16 }"),
    ("#[derive(Clone)]", "#[derive(Clone, Debug)]"),
    ("wait: u32", "patience: u32"),
    ("pub fn take", "pub fn peek(&self) {} pub const fn take"),
]


def notice(names: list[str]) -> str:
    entries = [f"- `{name}` has changed. Do this.\n" for name in names]
    return "## Unreleased\n\n### Breaking changes\n\n" + "".join(entries)


class Comparison(unittest.TestCase):
    def setUp(self) -> None:
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def pages(self, source: str) -> Path:
        out = tempfile.mkdtemp(dir=self.scratch)
        command = ["rustdoc", "-", "--edition=2024", "--crate-name=small", "-o", out]
        subprocess.run(command, input=source, text=True, check=True)
        return Path(out, "small")

    def complaints(self, *arguments: str | Path, changelog: str = "") -> list[str]:
        """The names of the breaks that api.py refuses."""
        path = self.scratch / "CHANGELOG.md"
        path.write_text(changelog)
        command = [sys.executable, Path(__file__).with_name("api.py"), *arguments, path]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        names = sorted(set(re.findall(r"^  `(.*?)`", result.stderr, re.MULTILINE)))
        self.assertEqual(result.returncode, 1 if names else 0, result.stderr)
        return names

    def changed(self, before: str, after: str) -> Path:
        self.assertIn(before, LIBRARY)
        return self.pages(LIBRARY.replace(before, after))

    def test_a_break_passes_only_once_it_is_named(self) -> None:
        old = self.pages(LIBRARY)
        for before, after, names in BREAKS:
            with self.subTest((before, after)):
                compare = ("compare", old, self.changed(before, after))
                self.assertEqual(self.complaints(*compare), names)
                self.assertEqual(self.complaints(*compare, changelog=notice(names)), [])

    def test_growth_passes(self) -> None:
        old = self.pages(LIBRARY)
        for change in GROWTH:
            with self.subTest(change):
                new = self.changed(*change)
                self.assertEqual(self.complaints("compare", old, new), [])

    def test_another_name_or_another_place_announces_nothing(self) -> None:
        old = self.pages(LIBRARY)
        new = self.changed("wait: u32", "wait: u64")
        for changelog in [
            notice(["Lock", "take", "Lock::size", "blocking::Lock::take"]),
            notice(["Lock::take"]).replace("`", ""),
            notice([]) + "### Added\n- `Lock::take`\n",
            notice([]) + "## 0.1.0\n- `Lock::take`\n",
            notice([]) + notice(["Lock::take"]).replace("Unreleased", "0.1.0"),
        ]:
            with self.subTest(changelog):
                refused = self.complaints("compare", old, new, changelog=changelog)
                self.assertEqual(refused, ["Lock::take"])

    def test_features(self) -> None:
        old, new = self.scratch / "old.toml", self.scratch / "new.toml"
        old.write_text(MANIFEST)
        for before, after, names in [
            ("extra = []", "", ["fairlock/extra"]),
            ('["cli"]', "[]", ["fairlock/default"]),
            ('["cli"]', '["cli", "extra"]', []),
            ('"dep:clap"', '"dep:lexopt"', []),
        ]:
            with self.subTest((before, after)):
                new.write_text(MANIFEST.replace(before, after))
                self.assertEqual(self.complaints("features", old, new), names)
                refused = self.complaints("features", old, new, changelog=notice(names))
                self.assertEqual(refused, [])


if __name__ == "__main__":
    unittest.main()
