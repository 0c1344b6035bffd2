//! Characters that get into an address by accident and cannot be seen there. In a directory or a root each
//! would silently name another set of locks, so they count only when they are %-escaped.

/// Refuses, anywhere in an address, what is neither visible nor white space.
pub(crate) fn check_invisible(text: &str) -> Result<(), String> {
    let mut before = ' ';
    for c in text.chars() {
        // Joiners and variation selectors are part of how some scripts are spelled.
        let spells = matches!(c, '\u{200c}' | '\u{200d}' | '\u{fe00}'..='\u{fe0f}') && !before.is_ascii();
        if (c.is_control() && !c.is_ascii_whitespace()) || (is_ignorable(c) && !spells) {
            return Err(format!("it has {}; remove it", describe(c)));
        }
        before = c;
    }
    Ok(())
}

/// The first white space in a path that is not a plain space inside a segment, or else a trailing comment.
pub(crate) fn in_path(path: &str) -> Option<String> {
    if let Some(c) = path.chars().find(|&c| c.is_whitespace() && c != ' ') {
        Some(describe(c))
    } else if path.split(std::path::is_separator).any(|segment| segment.trim() != segment) {
        Some("a space at an end or beside a slash".into())
    } else {
        path.contains(" # ").then(|| "what looks like a comment, after a #".into())
    }
}

pub(crate) fn describe(c: char) -> String {
    let what = match c {
        '\r' => return "a carriage return (U+000D), as from a file with Windows line endings".into(),
        '\n' => "a line feed",
        '\t' => "a tab",
        '\u{a0}' => "a no-break space",
        '\u{feff}' => "a byte order mark",
        _ if c.is_control() => "a control character",
        _ if c.is_whitespace() => "an unusual space",
        _ => "an invisible character",
    };
    format!("{what} (U+{:04X})", u32::from(c))
}

/// Unicode's `Default_Ignorable_Code_Point`, and the blank Braille pattern.
fn is_ignorable(c: char) -> bool {
    matches!(u32::from(c),
        0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f | 0x200b..=0x200f
        | 0x202a..=0x202e | 0x2060..=0x206f | 0x2800 | 0x3164 | 0xfe00..=0xfe0f | 0xfeff | 0xffa0
        | 0xfff0..=0xfffb | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff)
}
