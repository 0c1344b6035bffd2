//! Tables, colour and JSON for standard output. Other people's text is escaped on its way in.

use std::io::IsTerminal;
use std::time::SystemTime;

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use crate::text;

const WIDEST_CELL: usize = 120;

#[derive(Clone, Copy)]
pub enum Colour {
    Plain = 0,
    Bold = 1,
    Red = 31,
    Green = 32,
}

/// Lines, which get their colours last of all, so that they can be measured and cut.
#[derive(Default)]
pub struct Page(Vec<(Colour, String)>);

impl Page {
    pub fn line(&mut self, colour: Colour, line: impl Into<String>) {
        self.0.push((colour, line.into()));
    }

    pub fn table(&mut self, header: &[&str], numeric: &[&str], rows: Vec<(Colour, Vec<Option<String>>)>) {
        let cell = |text: &Option<String>| {
            text.as_ref().map_or("-".into(), |text| text::fit(&text::escape(text), WIDEST_CELL))
        };
        let mut table = Table::new();
        table
            .load_preset(presets::NOTHING)
            .set_header(header)
            .add_rows(rows.iter().map(|(_, cells)| cells.iter().map(cell)));
        for (column, title) in table.column_iter_mut().zip(header) {
            column.set_padding((2, 0));
            if numeric.contains(title) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        let colours = [Colour::Plain].into_iter().chain(rows.iter().map(|(colour, _)| *colour));
        self.0.extend(colours.zip(table.lines().map(|line| line.trim_end().into())));
    }

    pub fn painted(&self) -> String {
        let is_wanted = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let has_colour = is_wanted
            && std::io::stdout().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let paint = |(colour, line): &(Colour, String)| match *colour as u8 {
            code @ 1.. if has_colour => format!("\x1b[{code}m{line}\x1b[0m\n"),
            _ => format!("{line}\n"),
        };
        self.0.iter().map(paint).collect()
    }

    /// Cut to the terminal and drawn over what is there, so that nothing flickers or scrolls.
    pub fn redrawn(mut self) -> String {
        let size = terminal_size::terminal_size_of(std::io::stdout());
        let size =
            size.map(|(width, height)| (height.0.into(), usize::from(width.0))).filter(|&(rows, _)| rows > 2);
        let (rows, columns) = size.unwrap_or((24, 80));
        if self.0.len() >= rows {
            let hidden = self.0.split_off(rows - 2).len();
            self.line(Colour::Plain, format!("… and {hidden} more lines"));
        }
        self.0.iter_mut().for_each(|(_, line)| *line = text::fit(line, columns - 1));
        format!("\x1b[H{}\x1b[J", self.painted().replace('\n', "\x1b[K\n"))
    }
}

/// One line.
pub fn json(value: &impl Serialize) -> String {
    let mut line = String::new();
    for c in serde_json::to_string(value).unwrap_or_default().chars() {
        // JSON may leave these bare, but it is read on terminals too. They occur only inside strings.
        if text::is_unsafe(c) { line += &format!("\\u{:04x}", u32::from(c)) } else { line.push(c) }
    }
    line + "\n"
}

pub fn date(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}
