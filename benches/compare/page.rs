//! Puts a run's figures between their markers in the docs, and leaves everything else as it is.

use std::fs;
use std::path::{Path, PathBuf};

use crate::report::Report;

/// Each page, and the way from it to the charts.
const PAGES: [(&str, &str); 2] = [("performance.md", "charts"), ("internals/benchmark.md", "../charts")];

pub fn write_machine(machine: &str) {
    replace("machine", |_| format!("{machine}\n"));
}

pub fn write(scenario: &str, report: &Report) {
    let figures = format!("{}\n\n{}", report.caption, report.table);
    let Some(chart) = &report.chart else {
        return replace(scenario, |_| figures);
    };
    fs::write(docs().join(format!("charts/{scenario}.svg")), chart).expect("write a chart");
    replace(scenario, |charts| {
        format!("{figures}\n![The table above as a chart]({charts}/{scenario}.svg)\n")
    });
}

fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("docs")
}

/// `text` is given the way to the charts from the page that has the markers.
fn replace(block: &str, text: impl FnOnce(&str) -> String) {
    let begin = format!("<!-- begin {block} -->\n");
    let end = format!("<!-- end {block} -->");
    for (name, charts) in PAGES {
        let path = docs().join(name);
        let page = fs::read_to_string(&path).expect("read a page");
        if let Some((before, rest)) = page.split_once(&begin) {
            let (_, after) = rest.split_once(&end).unwrap_or_else(|| panic!("{name} lacks {end}"));
            let page = format!("{before}{begin}\n{}\n{end}{after}", text(charts));
            return fs::write(path, page).expect("write a page");
        }
    }
    panic!("no page has {begin}");
}
