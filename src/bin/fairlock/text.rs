//! Other people's text on our terminal. It stays text: it cannot move the cursor, start a line or reorder one.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Control characters, line separators, and the marks that change the direction of writing.
pub fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped
}

/// Cuts escaped text to `columns`, marking the cut.
pub fn fit(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.into();
    }
    let mut used = 1;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= columns
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// `word` as a shell would need it, in a command that we suggest.
fn quoted(word: &str) -> String {
    if word.chars().all(|c| c.is_alphanumeric() || "/_.-+,@%:".contains(c)) {
        return word.into();
    }
    if cfg!(windows) {
        // A backslash would escape the closing quote, and a slash changes no name.
        let end = if word.ends_with('\\') { "/" } else { "" };
        return format!("\"{}{end}\"", word.replace('"', "\"\""));
    }
    let word = word.replace('\'', r"'\''");
    format!("'{word}'")
}

/// How to end a reservation.
pub fn lifting(name: &str, ticket: &str) -> String {
    // A slash changes no name, and keeps it from being taken for an option.
    let name = if name.starts_with('-') { quoted(&format!("/{name}")) } else { quoted(name) };
    format!("`fairlock release {name} {}` lifts it", quoted(ticket))
}
