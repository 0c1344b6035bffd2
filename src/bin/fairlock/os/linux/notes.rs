//! Lines that a user's processes leave for each other, until the machine restarts.
//!
//! They are in /dev/shm, which a service with a private /var/tmp sees too, and a container with a read-only root can
//! write. A file that is full is put aside in place of the last one.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use crate::os::unix::machine;

const FULL: u64 = 2 << 20;

fn paths(user: u32, topic: &str) -> [String; 2] {
    let current = format!("/dev/shm/fairlock-{user}.{topic}");
    let older = format!("{current}.old");
    [current, older]
}

pub fn append(topic: &str, line: &str) -> io::Result<()> {
    let user = machine::user_id();
    let [current, older] = paths(user, topic);
    // With the line's end in front, one that a full disk has cut short spoils no other.
    let line = format!("\n{line}");
    let mut file = open(&current, user, true)?;
    file.write_all(line.as_bytes())?;
    let end = file.stream_position()?;
    // Only one writer's line can cross the limit.
    if end / FULL != end.saturating_sub(line.len() as u64) / FULL {
        fs::rename(current, older)?;
    }
    Ok(())
}

/// Reads from the latest line back, until `pick` gives something.
pub fn find<T>(user: u32, topic: &str, pick: impl Fn(&str) -> Option<T>) -> Option<T> {
    paths(user, topic).iter().find_map(|path| {
        let mut bytes = Vec::new();
        open(path, user, false).ok()?.read_to_end(&mut bytes).ok()?;
        String::from_utf8_lossy(&bytes).rsplit('\n').find_map(&pick)
    })
}

/// Anyone could have put something else there first.
fn open(path: &str, user: u32, to_append: bool) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).append(to_append).create(to_append);
    let file = options.mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    let found = file.metadata()?;
    if !found.is_file() || found.uid() != user || found.nlink() > 1 {
        return Err(io::Error::other(format!("{path} is not this user's own file")));
    }
    Ok(file)
}
