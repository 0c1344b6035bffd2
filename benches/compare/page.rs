//! Refreshes one scenario's figures in docs/performance.md, and leaves everything else as it is.

use std::fs;
use std::ops::Range;
use std::path::Path;

use crate::report::Report;
use crate::scenarios;

pub fn write(scenario: &str, report: &Report, machine: &str) {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
    let path = docs.join("performance.md");
    let mut page = fs::read_to_string(&path).expect("read docs/performance.md");

    let mut figures = format!("{}\n\n{}", report.caption, report.table);
    if let Some(chart) = &report.chart {
        fs::create_dir_all(docs.join("charts")).expect("create docs/charts");
        fs::write(docs.join(format!("charts/{scenario}.svg")), chart).expect("write a chart");
        figures += &format!("\n![The table above as a chart](charts/{scenario}.svg)\n");
    }

    let mut targets = report.target_rows(scenario);
    let rank = |row: &[String]| scenarios::ALL.iter().position(|(name, _)| row[0] == format!("`{name}`"));
    for line in page[block(&page, "targets")].lines() {
        let row: Vec<_> = line.trim_matches('|').split('|').map(|cell| cell.trim().to_owned()).collect();
        if rank(&row).is_some() && row[0] != format!("`{scenario}`") {
            targets.rows.push(row);
        }
    }
    targets.rows.sort_by_key(|row| rank(row));

    let blocks = [(scenario, figures), ("targets", targets.to_string()), ("machine", format!("{machine}\n"))];
    for (name, text) in blocks {
        page.replace_range(block(&page, name), &format!("\n{text}\n"));
    }
    fs::write(path, page).expect("write docs/performance.md");
}

/// What lies between a pair of markers.
fn block(page: &str, name: &str) -> Range<usize> {
    let (begin, end) = (format!("<!-- begin {name} -->\n"), format!("<!-- end {name} -->"));
    let find = |marker: &str| page.find(marker).unwrap_or_else(|| panic!("the page lacks {marker}"));
    find(&begin) + begin.len()..find(&end)
}
