//! Whether a mount gives this process another directory than the rest of its machine has at the same path.
//!
//! Process 1 stands for the machine. A container or chroot with a root of its own is a machine of its own.

use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use super::mounts::{self, Mount};

const MACHINE: &str = "/proc/1/mountinfo";

/// `directory` is absolute, and need not exist yet. Without /proc there is no evidence, and the answer is no.
pub(crate) fn is_private(directory: &Path) -> bool {
    if let Some(id) = directory.ancestors().find_map(mount_id) {
        if mount_id(Path::new("/")) == Some(id) {
            return false;
        }
        // With `PrivatePIDs`, process 1 is the service itself.
        if let Some(mount) = mounts::read(MACHINE).into_iter().flatten().find(|mount| mount.id == id) {
            return is_systemds_private_tmp(&mount);
        }
    }
    let Ok(own) = mounts::read(mounts::OWN).map(Vec::from_iter) else { return false };
    let directory = without_links(directory);
    let is_systemds = mounts::find(&own, &directory).is_some_and(is_systemds_private_tmp);
    let Ok(machine) = mounts::read(MACHINE).map(Vec::from_iter) else {
        // `hidepid` and `ProtectProc` hide process 1.
        return is_systemds;
    };
    let is_the_same = |path: &Path| mounts::place_of(&own, path) == mounts::place_of(&machine, path);
    if is_the_same(&directory) { is_systemds } else { is_the_same(Path::new("/")) }
}

/// Linux tells it since 5.8. QEMU says that it does, and gives 0 for every mount.
fn mount_id(path: &Path) -> Option<u64> {
    let found = statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).ok()?;
    let is_told = StatxFlags::from_bits_retain(found.stx_mask).contains(StatxFlags::MNT_ID);
    (is_told && found.stx_mnt_id != 0).then_some(found.stx_mnt_id)
}

/// On some systems /var/tmp is a link to /tmp.
fn without_links(directory: &Path) -> PathBuf {
    let resolved = || Some(directory.parent()?.canonicalize().ok()?.join(directory.file_name()?));
    resolved().unwrap_or_else(|| directory.into())
}

fn is_systemds_private_tmp(mount: &Mount) -> bool {
    let is_connected = mount.root.iter().any(|name| name.as_encoded_bytes().starts_with(b"systemd-private-"));
    let is_disconnected = mount.kind == "tmpfs" && mount.root.ends_with("var-tmp");
    is_connected || is_disconnected
}
