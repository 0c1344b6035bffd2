//! The mount table of a process, as /proc gives it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

pub(super) const OWN: &str = "/proc/self/mountinfo";

pub(super) struct Mount {
    /// No two mounts have the same, even in different namespaces.
    pub(super) id: u64,
    parent: u64,
    /// `MAJOR:MINOR`.
    pub(super) device: String,
    /// The directory of that device which is mounted.
    pub(super) root: PathBuf,
    point: PathBuf,
    pub(super) kind: String,
}

/// Where a path really is, whatever mounts lead to it.
#[derive(Debug, PartialEq)]
pub(super) struct Place<'a> {
    device: &'a str,
    path: PathBuf,
}

/// Reads no further than the caller looks, since a host of containers has thousands of mounts.
pub(super) fn read(table: &str) -> io::Result<impl Iterator<Item = Mount> + use<>> {
    let lines = BufReader::new(File::open(table)?).split(b'\n').map_while(Result::ok);
    Ok(lines.filter_map(|line| Mount::parse(&line)))
}

/// The mount that has `path`, which is absolute and has no links. A chroot may have none.
pub(super) fn find<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    let is_child = |mount: &Mount, parent: &Mount| mount.parent == parent.id && mount.id != parent.id;
    let on_the_way = Vec::from_iter(mounts.iter().filter(|mount| path.starts_with(&mount.point)));
    let mut found =
        *on_the_way.iter().find(|mount| !on_the_way.iter().any(|other| is_child(mount, other)))?;
    loop {
        // A mount hides those of its siblings that lie below it.
        let children = on_the_way.iter().filter(|mount| is_child(mount, found));
        match children.min_by_key(|mount| mount.point.as_os_str().len()) {
            Some(child) => found = child,
            None => return Some(found),
        }
    }
}

pub(super) fn place_of<'a>(mounts: &'a [Mount], path: &Path) -> Option<Place<'a>> {
    let mount = find(mounts, path)?;
    let below = path.strip_prefix(&mount.point).ok()?;
    Some(Place { device: &mount.device, path: mount.root.join(below) })
}

impl Mount {
    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        let text = |field: &[u8]| String::from_utf8_lossy(field).into_owned();
        let mut fields = line.split(|&byte| byte == b' ');
        Some(Self {
            id: text(fields.next()?).parse().ok()?,
            parent: text(fields.next()?).parse().ok()?,
            device: text(fields.next()?),
            root: unescape(fields.next()?),
            point: unescape(fields.next()?),
            kind: text(fields.skip_while(|field| *field != b"-").nth(1)?),
        })
    }
}

/// White space and backslashes are written as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let octal = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok();
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(part.len().min(3));
        path.extend(octal(digits));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_placed_by_the_mount_that_can_be_seen() {
        let table = [
            r"5 2 0:40 / /var/tmp rw - tmpfs hidden rw",
            r"2 1 8:1 /@ / rw shared:1 - btrfs /dev/sda1 rw",
            r"6 2 8:2 / /var rw - ext4 /dev/sda2 rw",
            r"7 6 8:3 /my\040disk /var rw master:3 - ext4 /dev/sda3 rw",
            r"8 7 0:41 / /var/t rw - tmpfs tmpfs rw",
        ];
        let mounts = table.map(|line| Mount::parse(line.as_bytes()).unwrap());
        let place = |path: &str| place_of(&mounts, Path::new(path)).unwrap();
        assert_eq!(place("/"), Place { device: "8:1", path: "/@".into() });
        assert_eq!(place("/var/tmp/x"), Place { device: "8:3", path: "/my disk/tmp/x".into() });
    }
}
