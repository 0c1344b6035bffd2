//! The enclosing runs, as `FAIRLOCK_HELD` lists them.
//!
//! Its items are joined by commas, and never need quoting. Each run is a token, followed by what else is known of it:
//!
//! ```text
//! kept.ADDRESS.NAME.TICKET    it is a keeper
//! also.NAME                   which holds this lock too
//! pause                       it may pause its job
//! holds.ADDRESS.NAME.FENCE    it has this grant, and cannot be talked to
//! ```

use std::fmt;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::token::Token;

/// Begins the id of a keeper that has no ticket, and has only entered the lock of an enclosing run.
pub const ENTERED: &str = "entered-";

/// From the outermost in.
#[derive(Clone)]
pub struct Chain(Vec<Enclosing>);

#[derive(Clone)]
pub struct Enclosing {
    pub token: Token,
    pub kept: Option<Kept>,
    pub may_pause: bool,
    pub listed: Vec<Listed>,
}

/// A grant of a run that is not on Linux.
#[derive(Clone)]
pub struct Listed {
    pub address: String,
    pub name: String,
    pub fence: u64,
}

/// A hold of `fairlock acquire`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Kept {
    pub keeper: Token,
    pub address: String,
    pub name: String,
    pub id: String,
    #[serde(skip)]
    pub also: Vec<String>,
    /// Whether it was taken with `--supersede=N`.
    #[serde(skip)]
    pub is_ranked: bool,
}

impl Kept {
    /// Whether it has that lock, or may have: one service can go by several addresses.
    pub fn may_have(&self, address: &str, name: &str) -> bool {
        let service = |address: &str| {
            address.split_once("://").map(|(scheme, _)| scheme.trim_end_matches('s').to_owned())
        };
        let is_there =
            self.address == address || service(address).is_some_and(|it| Some(it) == service(&self.address));
        is_there && (self.name == name || self.also.iter().any(|also| also == name))
    }
}

impl Enclosing {
    fn learn(&mut self, item: &str) -> Option<()> {
        match item.splitn(4, '.').collect::<Vec<_>>()[..] {
            ["kept", address, name, id] => {
                self.kept = Some(Kept {
                    keeper: self.token.clone(),
                    address: decode(address)?,
                    name: decode(name)?,
                    id: id.into(),
                    also: Vec::new(),
                    is_ranked: false,
                });
            }
            ["also", name] => self.kept.as_mut()?.also.push(decode(name)?),
            ["ranked"] => self.kept.as_mut()?.is_ranked = true,
            ["holds", address, name, fence] => {
                self.listed.push(Listed {
                    address: decode(address)?,
                    name: decode(name)?,
                    fence: fence.parse().ok()?,
                });
            }
            ["pause"] => self.may_pause = true,
            _ => {}
        }
        Some(())
    }
}

impl fmt::Display for Enclosing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.token)?;
        if let Some(kept) = &self.kept {
            write!(f, ",kept.{}.{}.{}", encode(&kept.address), encode(&kept.name), kept.id)?;
            for name in &kept.also {
                write!(f, ",also.{}", encode(name))?;
            }
            if kept.is_ranked {
                f.write_str(",ranked")?;
            }
        }
        for grant in &self.listed {
            write!(f, ",holds.{}.{}.{}", encode(&grant.address), encode(&grant.name), grant.fence)?;
        }
        if self.may_pause {
            f.write_str(",pause")?;
        }
        Ok(())
    }
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string().replace('%', "_")
}

fn decode(text: &str) -> Option<String> {
    Some(percent_decode_str(&text.replace('_', "%")).decode_utf8().ok()?.into())
}

impl Chain {
    pub fn inherited() -> Self {
        let mut runs = Vec::new();
        for item in std::env::var("FAIRLOCK_HELD").unwrap_or_default().trim().split(',') {
            if let Some(token) = Token::parse(item) {
                runs.push(Enclosing { token, kept: None, may_pause: false, listed: Vec::new() });
            } else if let Some(run) = runs.last_mut() {
                run.learn(item);
            }
        }
        Self(runs)
    }

    /// The supervisors whose jobs we may be part of. A keeper is nobody's ancestor.
    pub fn supervisors(&self) -> Vec<i32> {
        self.0.iter().filter(|run| run.kept.is_none()).map(|run| run.token.pid.cast_signed()).collect()
    }

    pub fn may_pause(&self) -> bool {
        self.0.iter().any(|run| run.may_pause)
    }

    /// From the innermost out.
    pub fn runs(&self) -> impl Iterator<Item = &Enclosing> {
        self.0.iter().rev()
    }

    /// The holds of `fairlock acquire`, from the innermost out.
    pub fn kept(&self) -> impl Iterator<Item = &Kept> {
        self.runs().filter_map(|run| run.kept.as_ref())
    }

    pub fn forget(&mut self, is_forgotten: impl Fn(&Kept) -> bool) {
        self.0.retain(|run| !run.kept.as_ref().is_some_and(&is_forgotten));
    }

    /// The value of `FAIRLOCK_HELD` inside this run.
    pub fn with(&self, own: &Enclosing) -> String {
        Vec::from_iter(self.0.iter().chain([own]).map(Enclosing::to_string)).join(",")
    }
}
