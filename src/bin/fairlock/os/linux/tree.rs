//! Finds this process's descendants.
//!
//! We are a subreaper, so nothing leaves the tree by `setsid` or by outliving its parent. A walk can miss a
//! process that is being born or adopted; the proof that the tree has ended is that no child is left.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use rustix::io::Errno;
use rustix::process::{self, Pid, WaitId, WaitIdOptions};

use super::procfs::{self, Process, numbers_in, own_id, stat};

pub fn is_stopped(pid: i32) -> bool {
    stat(pid).is_some_and(|stat| stat.state == b'T')
}

pub(super) fn is_descendant(pid: i32) -> bool {
    let own = process::getpid().as_raw_pid();
    procfs::has_our_ids() && procfs::ancestry(pid).any(|ancestor| ancestor.pid == own)
}

/// Where to learn a process's children: the kernel's own lists, or without those a scan of every process.
enum Lineage {
    Listed,
    Scanned(HashMap<i32, Vec<i32>>),
}

impl Lineage {
    fn read() -> Self {
        if Path::new("/proc/thread-self/children").exists() { Self::Listed } else { Self::scan() }
    }

    fn scan() -> Self {
        let mut children = HashMap::<_, Vec<_>>::new();
        for pid in numbers_in("/proc") {
            stat(pid).into_iter().for_each(|stat| children.entry(stat.parent).or_default().push(pid));
        }
        Self::Scanned(children)
    }

    fn children(&self, pid: i32) -> Vec<i32> {
        match self {
            Self::Scanned(children) => children.get(&pid).cloned().unwrap_or_default(),
            Self::Listed => numbers_in(&format!("/proc/{pid}/task"))
                .filter_map(|thread| fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")).ok())
                .flat_map(|list| list.split_whitespace().flat_map(str::parse).collect::<Vec<_>>())
                .collect(),
        }
    }
}

/// Visits each descendant before looking for its children, and returns them in that order.
pub(super) fn walk(spared: &[Process], mut visit: impl FnMut(Process)) -> Vec<Process> {
    let lineage = Lineage::read();
    let mut parents = Vec::from_iter(own_id());
    let mut found = Vec::new();
    while let Some(parent) = parents.pop() {
        // The youngest first: one that keeps forking and exiting is soon gone.
        for pid in lineage.children(parent).into_iter().rev() {
            let Some(stat) = stat(pid).filter(|stat| stat.parent == parent) else { continue };
            let process = Process { pid, born: stat.born };
            if !spared.contains(&process) {
                visit(process);
                found.push(process);
                parents.push(pid);
            }
        }
    }
    found
}

/// What the caller left as our descendants before any job, such as the reader of `> >(tee log)`.
pub(super) fn present_children() -> Vec<Process> {
    if has_children() { walk(&[], drop) } else { Vec::new() }
}

pub(super) fn has_children() -> bool {
    can_wait_for(WaitId::All)
}

pub(super) fn is_child(pid: Pid) -> bool {
    can_wait_for(WaitId::Pid(pid))
}

fn can_wait_for(children: WaitId<'_>) -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(process::waitid(children, peek), Err(Errno::CHILD))
}

pub(super) fn count_children() -> usize {
    own_id().map_or(0, |id| Lineage::read().children(id).len())
}

pub(super) fn children_of(pid: i32) -> Vec<i32> {
    Lineage::read().children(pid)
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::process::{Command, Stdio};

    use rustix::process::Signal;

    use super::*;

    #[test]
    fn a_scan_finds_children_and_a_reused_id_is_not_signalled() {
        let mut command = Command::new("sh");
        command.args(["-c", "echo 'a) T 1 (b' > /proc/$$/comm; echo; read -r _"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let pid = child.id() as i32;
        assert!(Lineage::scan().children(own_id().unwrap()).contains(&pid));
        assert!(!is_stopped(pid));
        let born = stat(pid).unwrap().born;
        assert!(!Process { pid, born: born - 1 }.signal(Signal::KILL));
        assert!(Process { pid, born }.signal(Signal::KILL));
        child.wait().unwrap();
    }
}
