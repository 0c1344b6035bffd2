//! A command and all that it starts: a job object.
//!
//! That lies within one of our own, whose processes Windows kills when both we and the guard have gone.

use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, FromRawHandle, OwnedHandle, RawHandle};
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use tokio::sync::oneshot;
use windows_sys::Win32::Foundation::{
    DUPLICATE_SAME_ACCESS, DuplicateHandle, HANDLE_FLAG_INHERIT, STATUS_CONTROL_C_EXIT, SetHandleInformation,
};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_BASIC_ACCOUNTING_INFORMATION, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectBasicAccountingInformation, JobObjectExtendedLimitInformation, QueryInformationJobObject,
    SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, CREATE_SUSPENDED, DETACHED_PROCESS, GetCurrentProcess,
};

use super::interrupts::Interrupt;

/// As a shell shows a process that KILL has ended.
pub(super) const KILLED: u32 = 137;

#[link(name = "ntdll")]
unsafe extern "system" {
    /// The standard library keeps the handle of a child's thread to itself.
    fn NtResumeProcess(process: RawHandle) -> i32;
}

pub struct Family {
    job: OwnedHandle,
    ending: Option<oneshot::Receiver<ExitStatus>>,
    status: Option<ExitStatus>,
}

fn check(result: i32) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// An empty job object.
fn new_job() -> io::Result<OwnedHandle> {
    // SAFETY: both arguments may be null.
    let job = unsafe { CreateJobObjectW(null(), null()) };
    check((!job.is_null()).into())?;
    // SAFETY: the handle is new, and ours.
    Ok(unsafe { OwnedHandle::from_raw_handle(job) })
}

fn set_limits(job: &OwnedHandle, flags: u32) -> io::Result<()> {
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags = flags;
    let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
    // SAFETY: the handle is open, and the structure is of that class and size.
    check(unsafe { SetInformationJobObject(job.as_raw_handle(), class, (&raw const limits).cast(), size) })
}

fn count_processes(job: RawHandle) -> io::Result<u32> {
    let mut found = JOBOBJECT_BASIC_ACCOUNTING_INFORMATION::default();
    let (class, size) = (JobObjectBasicAccountingInformation, size_of_val(&found) as u32);
    // SAFETY: the call checks the handle, and the structure is of that class and size.
    check(unsafe { QueryInformationJobObject(job, class, (&raw mut found).cast(), size, null_mut()) })?;
    Ok(found.ActiveProcesses)
}

/// The job object that this process is in, and so each child from its birth. A child is born suspended, and would stay so
/// for ever, with what it has inherited, if we were killed just then.
fn own_job() -> io::Result<&'static OwnedHandle> {
    static JOB: OnceLock<OwnedHandle> = OnceLock::new();
    if let Some(job) = JOB.get() {
        return Ok(job);
    }
    let job = new_job()?;
    // SAFETY: both handles are open.
    check(unsafe { AssignProcessToJobObject(job.as_raw_handle(), GetCurrentProcess()) })?;
    Ok(JOB.get_or_init(|| job))
}

/// From now on our children are killed when both we and any guard have gone.
pub(super) fn tie_children() -> io::Result<()> {
    set_limits(own_job()?, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)
}

pub(super) fn untie_children() {
    let _ = own_job().and_then(|job| set_limits(job, 0));
}

impl Family {
    pub fn new() -> io::Result<Self> {
        tie_children()?;
        new_job().map(Self::of)
    }

    fn of(job: OwnedHandle) -> Self {
        Self { job, ending: None, status: None }
    }

    /// Starts `program` as this family's guard, with a pipe for input and no console. It inherits the job object, whose handle
    /// is its last argument.
    pub fn start_guard(&self, program: &Path, option: &str, output: Stdio) -> io::Result<Child> {
        let inherited = heirloom(&self.job)?;
        let mut command = Command::new(program);
        command.arg(option).arg(inherited.as_raw_handle().addr().to_string());
        command.creation_flags(DETACHED_PROCESS | CREATE_NEW_PROCESS_GROUP);
        let guard = command.stdin(Stdio::piped()).stdout(output).stderr(Stdio::null()).spawn()?;
        // With this handle it can outlive us.
        let (job, process) = (own_job()?.as_raw_handle(), guard.as_raw_handle());
        // SAFETY: the handles are open, and the only pointer is to a live local.
        check(unsafe {
            DuplicateHandle(GetCurrentProcess(), job, process, &mut null_mut(), 0, 0, DUPLICATE_SAME_ACCESS)
        })?;
        Ok(guard)
    }

    /// In the guard, the family that it was started for.
    pub fn of_guard() -> Option<Self> {
        let job = std::env::args().nth(2)?.parse::<usize>().ok()? as RawHandle;
        count_processes(job).ok()?;
        // SAFETY: it is an open job object, and nothing else in this process knows of it.
        Some(Self::of(unsafe { OwnedHandle::from_raw_handle(job) }))
    }

    /// A console is everyone's.
    pub fn share_terminal(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// The command is in the job object before it runs. The guard has that already.
    pub fn start(&mut self, command: &mut Command, _guard: &ChildStdin) -> io::Result<()> {
        let (sender, ending) = oneshot::channel();
        let (hand_over, handed) = oneshot::channel::<Child>();
        std::thread::Builder::new().spawn(move || {
            if let Ok(Ok(status)) = handed.blocking_recv().map(|mut child| child.wait()) {
                let _ = sender.send(status);
            }
        })?;
        let _ = hand_over.send(self.spawn(command)?);
        self.ending = Some(ending);
        Ok(())
    }

    pub(super) fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let mut child = command.creation_flags(CREATE_SUSPENDED).spawn()?;
        let process = child.as_raw_handle();
        // SAFETY: both handles are open.
        let assigned = check(unsafe { AssignProcessToJobObject(self.job.as_raw_handle(), process) });
        // SAFETY: the handle is open.
        let resumed = assigned.and_then(|()| match unsafe { NtResumeProcess(process) } {
            0.. => Ok(()),
            status => Err(io::Error::other(format!("it could not be resumed ({status:#x})"))),
        });
        resumed.inspect_err(|_| drop(child.kill()))?;
        Ok(child)
    }

    /// How the command itself has ended.
    pub fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    /// Resolves when that has changed. Cancel safe.
    pub async fn changed(&mut self) {
        let Some(ending) = &mut self.ending else { return std::future::pending().await };
        self.status = ending.await.ok();
        self.ending = None;
    }

    /// Returns whether it asks the job to end. The console has told the job already.
    pub fn pass_on(&mut self, _: Interrupt) -> bool {
        true
    }

    /// There is no way to ask.
    pub fn terminate(&mut self) {
        self.kill();
    }

    pub fn kill(&mut self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.job.as_raw_handle(), KILLED) };
    }

    pub fn is_empty(&mut self) -> bool {
        count_processes(self.job.as_raw_handle()).is_ok_and(|count| count == 0)
    }

    /// Whatever is left runs on.
    pub fn let_go(self) {
        untie_children();
    }
}

/// A copy that every command inherits which is started while it is open.
pub fn heirloom(handle: impl AsHandle) -> io::Result<OwnedHandle> {
    let copy = handle.as_handle().try_clone_to_owned()?;
    // SAFETY: the handle is open.
    check(unsafe { SetHandleInformation(copy.as_raw_handle(), HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) })?;
    Ok(copy)
}

pub fn kill_guard(guard: &mut Child) {
    let _ = guard.kill();
}

pub fn was_interrupted(status: ExitStatus) -> bool {
    status.code() == Some(STATUS_CONTROL_C_EXIT)
}

/// Whoever kills a process chooses its exit code.
pub fn may_have_been_killed(status: ExitStatus) -> bool {
    !status.success()
}
