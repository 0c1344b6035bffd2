//! `fairlock man`.

use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::exit::{self, Failure};

/// One page, with a section for each subcommand.
pub fn main(command: &clap::Command) -> Result<u8, Failure> {
    exit::print(render(command).map_err(|error| Failure::io("make the man page", error))?).map(|()| 0)
}

fn render(command: &clap::Command) -> std::io::Result<Vec<u8>> {
    let mut page = Vec::new();
    let man = Man::new(command.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    page.extend(synopsis("SH", command.clone()).bytes());
    man.render_options_section(&mut page)?;
    for subcommand in command.get_subcommands() {
        let title = format!("fairlock {}", subcommand.get_name());
        let subcommand = subcommand.clone().bin_name(&title).disable_help_flag(true);
        let man = Man::new(subcommand.clone());
        let mut sections = Vec::new();
        man.render_description_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        Roff::new().control("SH", [title.to_uppercase().as_str()]).to_writer(&mut page)?;
        page.extend(synopsis("SS", subcommand.clone()).bytes());
        page.extend(String::from_utf8_lossy(&sections).replace("\n.SH ", "\n.SS ").bytes());
        page.extend(verbatim("SS", &subcommand).bytes());
    }
    page.extend(verbatim("SH", command).bytes());
    Ok(page)
}

/// The usage that the help shows. clap_mangen's own leaves out the options' values.
fn synopsis(level: &str, mut command: clap::Command) -> String {
    let usage = command.render_usage().to_string();
    let mut roff = Roff::new();
    roff.control(level, ["SYNOPSIS"]).control("nf", []);
    for line in usage.trim_start_matches("Usage:").lines() {
        roff.text([roman(line.trim())]);
    }
    roff.control("fi", []).to_roff()
}

/// The text after a command's help, whose paragraphs each start with a heading and keep their layout.
fn verbatim(level: &str, command: &clap::Command) -> String {
    let text = command.get_after_long_help().or(command.get_after_help()).map(ToString::to_string);
    let mut roff = Roff::new();
    for line in text.unwrap_or_default().lines() {
        match line.strip_suffix(':').filter(|_| !line.starts_with(' ')) {
            Some(heading) => roff.control(level, [heading.to_uppercase().as_str()]).control("nf", []),
            None => roff.text([roman(line.strip_prefix("  ").unwrap_or(line))]),
        };
    }
    roff.control("fi", []).render()
}
