"""Shows that api.py finds each kind of break in a small library, and lets it grow."""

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
pub struct Plain { pub count: u8 }
pub mod blocking { pub fn wait() {} }
"""
MANIFEST = '[features]\ndefault = ["cli"]\ncli = ["dep:clap"]\nextra = []\n'

BREAKS = [
    ("pub fn wait", "fn wait"),
    ("mod blocking", "mod sync"),
    ("pub fn take", "pub async fn take"),
    ("pub fn take", "pub unsafe fn take"),
    ("&self, name", "&mut self, name"),
    ("wait: u32", "wait: u64"),
    ("std::io::Error", "std::fmt::Error"),
    ("AsRef<str>", "AsRef<str> + Send"),
    ("impl<T: Clone>", "impl<T: Copy>"),
    ("pub const fn", "pub fn"),
    ("#[derive(Clone)]", ""),
    ("u8; fn next(&mut self) -> Option<u8>", "i8; fn next(&mut self) -> Option<i8>"),
    ("(T, u8)", "(T, std::rc::Rc<u8>)"),
    ("(T, u8)", "(T, std::sync::Arc<dyn Fn() + Send + Sync>)"),
    ("Busy, Lost", "Busy"),
    ("Busy, Lost", "Busy, Denied, Lost"),
    ("Slots(u32, u8)", "Slots(u32, u16)"),
    ("Left, Right", "Left, Right, Middle"),
    ("pub enum Side", "#[non_exhaustive] pub enum Side"),
    ("pub count: u8", "pub count: u8, hidden: u8"),
    ("pub fn wait", "#[doc(hidden)] pub fn wait"),
]
GROWTH = [
    ("Busy, Lost", "Busy, Lost, Denied"),
    ("Shared, Slots", "Shared, Pool, Slots"),
    ("(T, u8);", "{ value: T, count: u16 }"),
    ("#[derive(Clone)]", "#[derive(Clone, Debug)]"),
    ("wait: u32", "patience: u32"),
    ("pub fn take", "pub fn peek(&self) {} pub const fn take"),
]


class Comparison(unittest.TestCase):
    def setUp(self) -> None:
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def pages(self, source: str) -> Path:
        out = tempfile.mkdtemp(dir=self.scratch)
        command = ["rustdoc", "-", "--edition=2024", "--crate-name=small", "-o", out]
        subprocess.run(command, input=source, text=True, check=True)
        return Path(out, "small")

    def passes(self, *arguments: str | Path) -> bool:
        command = [sys.executable, Path(__file__).with_name("api.py"), *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            self.assertIn("gone or changed", result.stderr)
        return result.returncode == 0

    def test_items(self) -> None:
        old = self.pages(LIBRARY)
        for change in BREAKS + GROWTH:
            with self.subTest(change):
                self.assertIn(change[0], LIBRARY)
                new = self.pages(LIBRARY.replace(*change))
                self.assertEqual(self.passes("compare", old, new), change in GROWTH)

    def test_features(self) -> None:
        old, new = self.scratch / "old.toml", self.scratch / "new.toml"
        old.write_text(MANIFEST)
        for before, after, is_fine in [
            ("extra = []", "", False),
            ('["cli"]', "[]", False),
            ('["cli"]', '["cli", "extra"]', True),
            ('"dep:clap"', '"dep:lexopt"', True),
        ]:
            with self.subTest((before, after)):
                new.write_text(MANIFEST.replace(before, after))
                self.assertEqual(self.passes("features", old, new), is_fine)


if __name__ == "__main__":
    unittest.main()
