//! Lock names. A [`Name`] is valid on every back end, and each lock has exactly one spelling.

use std::fmt;
use std::sync::Arc;

use crate::model::error::{Error, Result};

const MAX_SEGMENT_BYTES: usize = 200;
const MAX_NAME_BYTES: usize = 1024;

/// What stands before the ten digits of a ZooKeeper ticket, in the dialect of any client we know.
const TICKET_MARKERS: [&str; 7] =
    ["lock-", "read-", "write-", "__lock__", "__rlock__", "__READ__", "__WRIT__"];

/// A checked name: segments joined by `/`, with none at either end.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Name(Arc<str>);

impl Name {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        if text.contains("://") {
            // It may have a password.
            return Err(Error::invalid(
                "invalid lock name: it has a doubled slash, as an address has; give an address with --url, or to the client",
            ));
        }
        Self::check(text).map_err(|reason| {
            let shown: String = text.chars().take(60).collect();
            let more = if shown.len() < text.len() { "..." } else { "" };
            Error::invalid(format!("invalid lock name {shown:?}{more}: {reason}"))
        })
    }

    /// Like [`parse`](Self::parse), with the bare reason as the error.
    pub(crate) fn check(text: &str) -> Result<Self, String> {
        let path = text.strip_prefix('/').unwrap_or(text);
        let path = path.strip_suffix('/').unwrap_or(path);
        if path.is_empty() {
            return Err("it is empty; use a name such as deploy/api".into());
        }
        if path.len() > MAX_NAME_BYTES {
            return Err(format!("it is {} bytes long; shorten it to {MAX_NAME_BYTES}", path.len()));
        }
        path.split('/').try_for_each(check_segment)?;
        Ok(Self(path.into()))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is `top` or a name under it. Every name is within `None`.
    pub(crate) fn is_within(&self, top: Option<&Self>) -> bool {
        let is_under = |rest: &str| rest.is_empty() || rest.starts_with('/');
        top.is_none_or(|top| self.0.strip_prefix(top.as_str()).is_some_and(is_under))
    }
}

fn check_segment(segment: &str) -> Result<(), String> {
    if segment.is_empty() {
        return Err("it has an empty segment; remove the doubled slash".into());
    }
    if segment == "." || segment == ".." {
        return Err(format!("it has a {segment:?} segment; a lock has a name, not a file path"));
    }
    if segment.len() > MAX_SEGMENT_BYTES {
        return Err(format!("a segment is {} bytes long; shorten it to {MAX_SEGMENT_BYTES}", segment.len()));
    }
    if let Some(bad) = segment.chars().find(|&c| c.is_control()) {
        return Err(format!("it has the control character U+{:04X}; remove it", u32::from(bad)));
    }
    if let Some(bad) = segment.chars().find(|c| matches!(c, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..)) {
        let code = u32::from(bad);
        return Err(format!(
            "ZooKeeper forbids the character U+{code:04X}, so no back end takes it; remove it"
        ));
    }
    if ends_like_a_ticket(segment) {
        return Err(format!("the segment {segment:?} ends like a ZooKeeper ticket; change its ending"));
    }
    Ok(())
}

fn ends_like_a_ticket(segment: &str) -> bool {
    let Some((stem, digits)) = segment.len().checked_sub(10).and_then(|at| segment.split_at_checked(at))
    else {
        return false;
    };
    digits.bytes().all(|byte| byte.is_ascii_digit())
        && TICKET_MARKERS.iter().any(|marker| stem.ends_with(marker))
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Quoted, for messages. A name has nothing to escape, and `str`'s form would mangle combining marks.
impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

#[cfg(test)]
mod tests;
