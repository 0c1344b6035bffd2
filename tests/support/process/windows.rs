//! Children that do not outlive the test process, and what Windows has in place of signals. It starts no server.

use std::net::TcpListener;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle, RawHandle};
use std::path::Path;
use std::process::{Child, ChildStdout, Command};
use std::ptr::null_mut;
use std::sync::Once;
use std::time::Duration;

use tempfile::TempDir;
use windows_sys::Win32::Foundation::{CloseHandle, FILETIME};
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, PROCESSENTRY32W, Process32FirstW, Process32NextW, TH32CS_SNAPPROCESS,
};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation, SetInformationJobObject,
};
use windows_sys::Win32::System::Performance::QueryPerformanceCounter;
use windows_sys::Win32::System::Pipes::PeekNamedPipe;
use windows_sys::Win32::System::Threading::{
    CreateEventW, GetCurrentProcess, GetProcessTimes, OpenProcess, PROCESS_ALL_ACCESS, TerminateProcess,
};

#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtSuspendProcess(process: RawHandle) -> i32;
    fn NtResumeProcess(process: RawHandle) -> i32;
}

#[derive(Clone, Copy, PartialEq)]
#[expect(clippy::upper_case_acronyms, reason = "as rustix has them")]
pub enum Signal {
    CONT,
    KILL,
    QUIT,
    STOP,
    TERM,
}

/// Starts a child that Windows kills when this process ends.
pub fn spawn_bound(mut command: Command) -> Child {
    static JOB: Once = Once::new();
    JOB.call_once(|| {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        let size = size_of_val(&limits) as u32;
        // SAFETY: the structure is of that class and size. The job is never closed.
        unsafe {
            let job = CreateJobObjectW(std::ptr::null(), std::ptr::null());
            assert_ne!(
                SetInformationJobObject(
                    job,
                    JobObjectExtendedLimitInformation,
                    (&raw const limits).cast(),
                    size
                ),
                0
            );
            assert_ne!(AssignProcessToJobObject(job, GetCurrentProcess()), 0);
        }
    });
    command.spawn().unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()))
}

pub(super) fn spawn_bound_by(command: Command, _: Signal) -> Child {
    spawn_bound(command)
}

/// Suspends, resumes or kills a child.
pub fn signal(child: &impl AsRawHandle, signal: Signal) {
    let process = child.as_raw_handle();
    // SAFETY: the handle is open.
    unsafe {
        match signal {
            Signal::STOP => assert_eq!(NtSuspendProcess(process), 0),
            Signal::CONT => assert_eq!(NtResumeProcess(process), 0),
            _ => assert_ne!(TerminateProcess(process, 1), 0),
        }
    }
}

/// An empty directory that is removed on drop.
pub fn scratch_dir() -> TempDir {
    tempfile::Builder::new().prefix("fairlock-test-").tempdir().expect("create a scratch directory")
}

pub fn default_signals(_: &mut Command) {}

pub fn raise_descriptor_limit() {}

pub fn host_name() -> String {
    whoami::hostname().unwrap()
}

/// It is the same in every process, and never goes back. A tick is taken for 100 ns.
pub fn shared_clock() -> Duration {
    let mut ticks = 0;
    // SAFETY: the call writes one integer.
    unsafe { QueryPerformanceCounter(&mut ticks) };
    Duration::from_nanos(100 * ticks.unsigned_abs())
}

/// When it was born and ended, and its time in the kernel and outside, in units of 100 ns.
fn times_of(process: RawHandle) -> [u64; 4] {
    let [mut born, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the call checks the handle, and each pointer is to a live local.
    unsafe { GetProcessTimes(process, &mut born, &mut ended, &mut kernel, &mut user) };
    [born, ended, kernel, user]
        .map(|time| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime))
}

/// Of this process.
pub fn processor_time() -> Duration {
    // SAFETY: the call has no argument.
    let [_, _, kernel, user] = times_of(unsafe { GetCurrentProcess() });
    Duration::from_nanos(100 * (kernel + user))
}

fn processes() -> Vec<PROCESSENTRY32W> {
    let mut process = PROCESSENTRY32W { dwSize: size_of::<PROCESSENTRY32W>() as u32, ..Default::default() };
    let mut all = Vec::new();
    // SAFETY: the structure has its size set, and the snapshot is closed once.
    unsafe {
        let snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0);
        assert_ne!(Process32FirstW(snapshot, &mut process), 0);
        all.push(process);
        while Process32NextW(snapshot, &mut process) != 0 {
            all.push(process);
        }
        CloseHandle(snapshot);
    }
    all
}

fn find_process(is_it: impl Fn(&PROCESSENTRY32W) -> bool) -> PROCESSENTRY32W {
    processes().into_iter().find(is_it).expect("no such process")
}

/// `None` if it has gone.
fn open(process: &PROCESSENTRY32W) -> Option<OwnedHandle> {
    // SAFETY: the call takes no pointer.
    let handle = unsafe { OpenProcess(PROCESS_ALL_ACCESS, 0, process.th32ProcessID) };
    // SAFETY: the handle is new, and ours.
    (!handle.is_null()).then(|| unsafe { OwnedHandle::from_raw_handle(handle) })
}

pub fn child_named(parent: &Child, program: &str) -> OwnedHandle {
    let program = Vec::from_iter(program.encode_utf16().chain([0]));
    let child =
        find_process(|it| it.th32ParentProcessID == parent.id() && it.szExeFile.starts_with(&program));
    open(&child).unwrap()
}

/// An orphan keeps its parent's id, which a younger process may have been given since.
pub fn has_children(parent: &Child) -> bool {
    let [born, ..] = times_of(parent.as_raw_handle());
    let named = processes().into_iter().filter(|it| it.th32ParentProcessID == parent.id());
    named.filter_map(|it| open(&it)).any(|child| times_of(child.as_raw_handle())[0] >= born)
}

pub fn has_writer(pipe: &ChildStdout) -> bool {
    // SAFETY: the handle is open, and the pointers may be null.
    unsafe { PeekNamedPipe(pipe.as_raw_handle(), null_mut(), 0, null_mut(), null_mut(), null_mut()) != 0 }
}

/// Of this process.
pub fn count_threads() -> usize {
    find_process(|it| it.th32ProcessID == std::process::id()).cntThreads as usize
}

/// Of this process, give or take a few. Wine does not count handles, but a leak would push new ones up.
pub fn count_open_files() -> usize {
    // SAFETY: the arguments may be null, and each handle is closed once.
    unsafe {
        let handles = [(); 64].map(|()| CreateEventW(std::ptr::null(), 0, 0, std::ptr::null()));
        let highest = handles.iter().map(|&handle| handle as usize / 4).max().unwrap();
        handles.into_iter().for_each(|handle| _ = CloseHandle(handle));
        highest
    }
}

// These are for servers.

pub(super) fn signal_children(_parent: u32, _: Signal) {
    unreachable!("Windows starts no server");
}

pub(super) fn is_root() -> bool {
    false
}

pub(super) fn run_as(_: &mut Command, _user: u32) {
    unreachable!("Windows starts no server");
}

pub(super) fn set_mode(_: &Path, _mode: u32) {
    unreachable!("Windows starts no server");
}

pub(super) fn stop_listening(_: &TcpListener) {
    unreachable!("Windows starts no server");
}
