//! Nothing that blocks in a process delays its heartbeats, or the news of a loss.

use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::mpsc;

use super::rig::{Rig, SHORT_TTL, ok, soon};
use crate::support::scratch_dir;

cases! { on_services by run_alone: a_hung_disk_delays_neither_a_heartbeat_nor_a_loss }

/// Makes every positioned write hang, in this thread and those that it starts, until the result is dropped.
fn hang_writes() -> OwnedFd {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_pwrite64 as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_USER_NOTIF),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the program outlives the call, which returns a new descriptor.
    unsafe {
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        let listener = libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program);
        assert!(listener >= 0, "{}", std::io::Error::last_os_error());
        OwnedFd::from_raw_fd(listener as i32)
    }
}

async fn a_hung_disk_delays_neither_a_heartbeat_nor_a_loss(rig: &Rig) {
    let (proxy, settings) = rig.proxy();
    let guard = ok(rig.keep(settings.ttl(SHORT_TTL)).mutex("job").unwrap().lock()).await;
    let (directory, (sender, hang)) = (scratch_dir(), mpsc::channel());
    let path = directory.path().to_owned();
    let stuck = std::thread::spawn(move || {
        sender.send(hang_writes()).unwrap();
        fairlock::blocking::Client::directory(path)?.mutex("job")?.lock().wait().map(drop)
    });
    let hang = hang.recv().unwrap();
    tokio::time::sleep(SHORT_TTL).await;
    assert!(!guard.is_lost() && !stuck.is_finished());
    proxy.swallow();
    soon(guard.lost()).await;
    assert!(!stuck.is_finished());
    drop(hang);
    assert!(stuck.join().unwrap().is_err());
}
