//! The file systems that other machines may have too, where a kernel lock need not exclude them.

use std::fs::File;
use std::io;

use super::mounts::{self, Mount};

const FUSE: u32 = 0x6573_5546;

/// By the type that statfs(2) gives. Overlays are left out, since they are the root of most containers.
const SHARED: &[(u32, &str)] = &[
    // Over a network
    (0x0102_1997, "9P"),
    (0x5346_414f, "AFS"),
    (0x6b41_4653, "AFS"),
    (0x7375_7245, "Coda"),
    (0x0000_564c, "NCP"),
    (0x0000_6969, "NFS"),
    (0x0000_517b, "SMB"),
    (0xfe53_4d42, "SMB"),
    (0xff53_4d42, "SMB"),
    // In a cluster
    (0x6163_6673, "ACFS"),
    (0x1983_0326, "BeeGFS"),
    (0x00c3_6400, "CephFS"),
    (0x0116_1970, "GFS2"),
    (0x4750_4653, "GPFS"),
    (0x0131_11a8, "IBRIX"),
    (0x0bd0_0bd0, "Lustre"),
    (0x7461_636f, "OCFS2"),
    (0x2003_0528, "OrangeFS"),
    (0xaad7_aaea, "PanFS"),
    (0xbeef_dead, "StorNext"),
    (0xa501_fcf5, "VxFS"),
    // Between a virtual machine and its host. virtiofs counts as FUSE.
    (0x6a65_6a63, "Docker Desktop's fakeowner"),
    (0x7c7c_6673, "prl_fs"),
    (0x786f_4256, "vboxsf"),
    (0xbacb_acbc, "vmhgfs"),
];

pub(crate) fn unsafe_file_system(directory: &File) -> io::Result<Option<String>> {
    Ok(network_file_system(directory)?.map(|kind| format!("a network file system ({kind})")))
}

/// The kind of file system that `directory` is on, if other machines may have it too.
fn network_file_system(directory: &File) -> io::Result<Option<String>> {
    let magic = rustix::fs::fstatfs(directory)?.f_type as u32;
    if magic != FUSE {
        return Ok(shared_kind(magic).map(String::from));
    }
    let device = rustix::fs::fstat(directory)?.st_dev;
    let device = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    Ok(remote_fuse(mounts::read(mounts::OWN).into_iter().flatten(), &device))
}

fn shared_kind(magic: u32) -> Option<&'static str> {
    SHARED.iter().find(|(known, _)| *known == magic).map(|(_, kind)| *kind)
}

/// FUSE serves sshfs and object stores, but also disks and the root of a rootless container.
fn remote_fuse(mut mounts: impl Iterator<Item = Mount>, device: &str) -> Option<String> {
    let kind = mounts.find(|mount| mount.device == device).map_or("FUSE".into(), |mount| mount.kind);
    (!matches!(&*kind, "fuseblk" | "fuse.fuse-overlayfs")).then_some(kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cluster_file_systems_and_shared_folders_are_refused_and_disks_are_not() {
        for magic in [0x6969, 0xAAD7AAEA, 0xBEEFDEAD, 0xA501FCF5, 0xBACBACBC, 0x7C7C6673, 0x6A656A63] {
            assert!(shared_kind(magic).is_some(), "{magic:x}");
        }
        // ext4, XFS, Btrfs, ZFS, tmpfs, overlayfs and aufs.
        for magic in [0xEF53, 0x58465342, 0x9123683E, 0x2FC12FC1, 0x01021994, 0x794C7630, 0x61756673] {
            assert_eq!(shared_kind(magic), None, "{magic:x}");
        }
    }

    #[test]
    fn only_fuse_that_is_known_to_be_local_is_accepted() {
        let refused = |kind: &str| {
            let line = format!("31 30 0:42 / /mnt rw shared:1 - {kind} source rw");
            remote_fuse(Mount::parse(line.as_bytes()).into_iter(), "0:42")
        };
        for kind in ["fuseblk", "fuse.fuse-overlayfs"] {
            assert_eq!(refused(kind), None);
        }
        for kind in ["fuse.sshfs", "virtiofs", "fuse.grpcfuse", "fuse.osxfs", "fuse.vmhgfs-fuse"] {
            assert_eq!(refused(kind).as_deref(), Some(kind));
        }
        assert_eq!(remote_fuse(std::iter::empty(), "0:42").as_deref(), Some("FUSE"));
    }
}
