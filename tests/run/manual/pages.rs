//! Reading the pages.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A page, and the start of a heading in it.
pub type Place = (&'static str, &'static str);

pub struct Block {
    pub language: String,
    pub text: String,
}

pub fn read(page: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(page)).unwrap()
}

fn pages_in(folder: &str) -> impl Iterator<Item = PathBuf> {
    let names = fs::read_dir(Path::new(ROOT).join(folder)).unwrap().map(|file| file.unwrap().file_name());
    let files = names.map(move |name| Path::new(folder).join(name));
    files.filter(|file| file.extension().is_some_and(|extension| extension == "md"))
}

/// All that is written for users.
pub fn manual() -> Vec<PathBuf> {
    let pages = ["docs", "docs/how-to", "docs/reference"].into_iter().flat_map(pages_in);
    pages.chain(["README.md".into()]).collect()
}

/// Each has its heading as the first line.
pub fn sections(page: &str) -> impl Iterator<Item = &str> {
    page.split("\n## ")
}

pub fn blocks(text: &str) -> impl Iterator<Item = Block> {
    text.split("```").skip(1).step_by(2).map(|block| {
        let (language, text) = block.split_once('\n').unwrap();
        Block { language: language.into(), text: text.into() }
    })
}

pub fn blocks_under<const N: usize>((page, heading): Place) -> [String; N] {
    let page = read(page);
    let section = sections(&page).find(|section| section.starts_with(heading)).unwrap();
    Vec::from_iter(blocks(section).map(|block| block.text)).try_into().unwrap()
}

fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// As GitHub makes them.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in manual().into_iter().chain(pages_in("docs/internals")).chain(["CHANGELOG.md".into()]) {
        for rest in prose(&read(&page)).split("](").skip(1) {
            let link = rest.split_once(')').unwrap().0;
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || anchor.is_empty() || anchors(&read(&target)).contains(&anchor.into());
            if !Path::new(ROOT).join(&target).exists() || !has_anchor() {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_manual_has_under_twelve_thousand_words() {
    let words: usize = manual().into_iter().map(|page| read(page).split_whitespace().count()).sum();
    assert!(words < 12_000, "it has {words}");
}
