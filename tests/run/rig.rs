//! A scratch directory and an address of a test's own, and the runs that it starts there.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use fairlock::{Outcome, RecordedHold, TicketInfo};
use rustix::process::{Pid, Signal};
use tempfile::TempDir;

use crate::support::{
    Cluster, Service, TRIES, default_signals, eventually, scratch_dir, spawn_bound, unique_root, wait_for,
};

pub const FAIRLOCK: &str = env!("CARGO_BIN_EXE_fairlock");

/// Runs until its input ends.
pub const IDLE: &str = "echo up; read -r _; true";

/// Leaves a grandchild in a session of its own, which ignores TERM and writes for as long as it can.
pub const STUBBORN: &str = r#"
    (setsid sh -c 'trap "" TERM HUP INT; echo $$ > stubborn; echo old >> log; echo up
        while echo old >> log; do sleep 0.01; done' &)
    read -r _"#;

/// The holder after a [`STUBBORN`] one.
const SUCCESSOR: &str = r#"echo new >> log; ! grep -qs '^State:.[^ZX]' "/proc/$(cat stubborn)/status""#;

pub struct Rig {
    pub url: String,
    pub root: String,
    pub cluster: Option<&'static Cluster>,
    client: fairlock::blocking::Client,
    directory: TempDir,
}

impl Rig {
    pub fn local() -> Self {
        let directory = scratch_dir();
        Self::new(directory.path().join("locks").to_str().unwrap().into(), directory)
    }

    pub fn on(service: Service) -> Self {
        let (cluster, root) = (Cluster::shared(service), unique_root());
        Self { cluster: Some(cluster), ..Self::at(cluster, root) }
    }

    pub fn at(cluster: &Cluster, root: String) -> Self {
        Self { root: root.clone(), ..Self::new(cluster.url(&root), scratch_dir()) }
    }

    fn new(url: String, directory: TempDir) -> Self {
        let client =
            fairlock::Client::builder(&url).connect_timeout(crate::support::LIMIT).build().unwrap().into();
        Self { url, root: String::new(), cluster: None, client, directory }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn touch(&self, name: &str) {
        File::create(self.path(name)).unwrap();
    }

    pub fn script(&self, name: &str, text: &str) {
        // A descriptor of ours that is open to write it could be inherited, and make running it fail.
        let mut command = self.program("sh");
        assert!(
            command
                .args(["-c", r#"printf %s "$1" > "$0"; chmod +x "$0""#, name, text])
                .status()
                .unwrap()
                .success()
        );
    }

    /// A command that runs in the directory, and finds `fairlock` and the address.
    pub fn program(&self, program: &str) -> Command {
        let binaries = Path::new(FAIRLOCK).parent().unwrap().display();
        let mut command = Command::new(program);
        command.current_dir(self.directory.path()).env("FAIRLOCK_URL", &self.url).env_remove("FAIRLOCK_HELD");
        command.env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap()));
        command
    }

    /// Starts a command in a process group of its own, with a pipe as its input.
    pub fn spawn(&self, mut command: Command) -> Run {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let [out, err] = ["out", "err"].map(|stream| self.path(&format!("{stream}.{number}")));
        command.stdin(Stdio::piped()).stdout(File::create(&out).unwrap()).stderr(File::create(&err).unwrap());
        command.process_group(0);
        default_signals(&mut command);
        Run { child: spawn_bound(command), out, err }
    }

    pub fn fairlock(&self, words: &str) -> Run {
        let mut command = self.program(FAIRLOCK);
        command.args(words.split_whitespace());
        self.spawn(command)
    }

    pub fn shell(&self, script: &str) -> Run {
        let mut command = self.program("bash");
        command.args(["-c", script]);
        self.spawn(command)
    }

    /// `fairlock run WORDS -c SCRIPT`.
    pub fn run(&self, words: &str, script: &str) -> Run {
        let mut command = self.program(FAIRLOCK);
        command.arg("run").args(words.split_whitespace()).args(["-c", script]);
        self.spawn(command)
    }

    /// Starts a run, and waits until its script has printed `up`.
    pub fn hold(&self, words: &str, script: &str) -> Run {
        let run = self.run(words, script);
        run.await_output("up");
        run
    }

    /// Starts a run, and waits until it has a ticket for `x`.
    pub fn join(&self, words: &str, script: &str) -> Run {
        let run = self.run(words, script);
        eventually("a ticket", || self.ticket_of(&run).is_some());
        run
    }

    pub fn tickets(&self, name: &str) -> Vec<TicketInfo> {
        self.client.queue(name).unwrap()
    }

    pub fn ticket_of(&self, run: &Run) -> Option<TicketInfo> {
        self.tickets("x").into_iter().find(|ticket| ticket.pid() == Some(run.child.id()))
    }

    /// `fairlock acquire x`, whose variables are saved in the file `held`. Returns the keeper.
    pub fn acquire(&self, options: &str) -> Pid {
        self.shell(&format!("fairlock acquire x {options} > held")).exits(0);
        self.keeper()
    }

    pub fn keeper(&self) -> Pid {
        Pid::from_raw(self.tickets("x")[0].pid().unwrap() as i32).unwrap()
    }

    /// A step, with the variables that an earlier one saved.
    pub fn step(&self, script: &str) -> Run {
        self.shell(&format!("export $(cat held); {script}"))
    }

    /// How the last recorded hold of `x` ended.
    pub fn last_outcome(&self) -> Outcome {
        self.history("x").last().unwrap().outcome()
    }

    pub fn history(&self, name: &str) -> Vec<RecordedHold> {
        self.client.history(name).unwrap()
    }

    pub fn successor(&self) -> Run {
        self.join("x", SUCCESSOR)
    }

    /// The successor found the stubborn process gone, and that wrote nothing after the successor did.
    #[track_caller]
    pub fn assert_clean_succession(&self, mut successor: Run) {
        successor.exits(0);
        assert!(self.read("log").ends_with("old\nnew\n"), "the old job wrote beside the next holder");
    }
}

pub struct Run {
    child: Child,
    out: PathBuf,
    err: PathBuf,
}

impl Run {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn guard(&self) -> Pid {
        wait_for("a guard", || children(self.pid()).last().copied())
    }

    pub fn supervisor(&self) -> Pid {
        first_child(self.guard())
    }

    pub fn job(&self) -> Pid {
        children(self.supervisor())[0]
    }

    pub fn signal(&self, signal: Signal) {
        send(self.pid(), signal);
    }

    pub fn signal_group(&self, signal: Signal) {
        rustix::process::kill_process_group(self.pid(), signal).unwrap();
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.out).unwrap()).into()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.err).unwrap()
    }

    /// Also waits until whoever printed it sleeps: a shell that gets a signal on its way into `read` never runs its trap.
    #[track_caller]
    pub fn await_output(&self, text: &str) {
        eventually(text, || self.stdout().contains(text));
        for process in tree(self.pid()) {
            eventually("a process to sleep", || !matches!(state(process), Some('R' | 'D')));
        }
    }

    #[track_caller]
    pub fn await_message(&self, text: &str) {
        eventually(text, || self.stderr().contains(text));
    }

    pub fn type_line(&self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn end_input(&mut self) -> &mut Self {
        self.child.stdin = None;
        self
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn status(&mut self) -> ExitStatus {
        wait_for("the run to end", || self.child.try_wait().unwrap())
    }

    #[track_caller]
    pub fn exits(&mut self, code: i32) -> &mut Self {
        let status = self.status();
        assert_eq!(status.code(), Some(code), "{status}");
        self
    }

    #[track_caller]
    pub fn dies_by(&mut self, signal: Signal) {
        let status = self.status();
        assert_eq!(status.signal(), Some(signal.as_raw()), "{status}");
    }

    #[track_caller]
    pub fn says(&mut self, text: &str) -> &mut Self {
        assert!(self.stderr().contains(text), "it did not say {text:?}");
        self
    }

    #[track_caller]
    pub fn prints(&mut self, text: &str) -> &mut Self {
        assert_eq!(self.stdout(), text);
        self
    }

    #[track_caller]
    pub fn is_silent(&mut self) -> &mut Self {
        assert_eq!(self.stderr(), "");
        self
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let [out, err] = [&self.out, &self.err].map(|path| fs::read_to_string(path).unwrap_or_default());
            eprintln!("run {}: output {out:?}, errors {err:?}", self.child.id());
        }
        if self.is_running() {
            self.signal_group(Signal::KILL);
            self.child.wait().unwrap();
        }
    }
}

/// Starts a run with a short `-w` until the server answers it in time, or it has had its [`TRIES`].
#[track_caller]
pub fn answered(start: impl Fn() -> Run) -> Run {
    for _ in 1..TRIES {
        let mut run = start();
        if run.status().code() != Some(69) {
            return run;
        }
    }
    start()
}

pub fn send(pid: Pid, signal: Signal) {
    rustix::process::kill_process(pid, signal).unwrap();
}

/// A process that has gone has none.
fn children(parent: Pid) -> Vec<Pid> {
    let list = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")).unwrap_or_default();
    list.split_whitespace().map(pid).collect()
}

/// A process, and then its descendants.
pub fn tree(root: Pid) -> Vec<Pid> {
    [root].into_iter().chain(children(root).into_iter().flat_map(tree)).collect()
}

pub fn parent(child: Pid) -> Pid {
    let stat = fs::read_to_string(format!("/proc/{child}/stat")).unwrap();
    pid(stat.rsplit_once(") ").unwrap().1.split(' ').nth(1).unwrap())
}

/// Whether `pkill fairlock`, `pkill -f fairlock` or `pidof fairlock` would find it for being one of fairlock's.
pub fn is_named_fairlock(process: Pid) -> bool {
    let read = |file: &str| fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default();
    let program = fs::read_link(format!("/proc/{process}/exe")).unwrap_or_default();
    read("comm").contains("fairlock")
        || program.ends_with("fairlock")
        || is_helper(process) && read("cmdline").contains("fairlock")
}

/// Whether it is a guard or a witness.
pub fn is_helper(process: Pid) -> bool {
    let line = fs::read_to_string(format!("/proc/{process}/cmdline")).unwrap_or_default();
    line.split('\0').any(|word| word == "--guard" || word == "witness")
}

/// What `pkill` would do to `root` and all below it.
pub fn signal_every_fairlock(root: Pid, signal: Signal) {
    for process in Vec::from_iter(tree(root).into_iter().filter(|&process| is_named_fairlock(process))) {
        // One may have gone because of another's death.
        let _ = rustix::process::kill_process(process, signal);
    }
}

pub fn first_child(parent: Pid) -> Pid {
    wait_for("a child", || children(parent).first().copied())
}

pub fn pid(text: &str) -> Pid {
    Pid::from_raw(text.trim().parse().unwrap()).unwrap()
}

/// The letter that `ps` shows, or `None` once the process has gone.
pub fn state(pid: Pid) -> Option<char> {
    fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

pub fn is_alive(pid: Pid) -> bool {
    state(pid).is_some_and(|state| state != 'Z')
}

#[track_caller]
pub fn await_stop(pid: Pid) {
    eventually("a process to stop", || state(pid) == Some('T'));
}

/// A debugger's stop. CONT does not end it, so it stands for a process that is slow.
pub struct Halt(Pid);

impl Halt {
    pub fn of(pid: Pid) -> Self {
        let halt = Self(pid);
        assert!(halt.trace(libc::PTRACE_SEIZE as _) && halt.trace(libc::PTRACE_INTERRUPT as _));
        eventually("a process to halt", || state(pid) == Some('t'));
        halt
    }

    fn trace(&self, request: i64) -> bool {
        let nothing = std::ptr::null_mut::<libc::c_void>();
        // SAFETY: none of the requests used here reads or writes memory.
        unsafe { libc::ptrace(request as _, self.0.as_raw_pid(), nothing, nothing) == 0 }
    }
}

impl Drop for Halt {
    fn drop(&mut self) {
        if !self.trace(libc::PTRACE_DETACH as _) {
            // It was killed, and its parent hears of that only after its tracer has.
            let _ = rustix::process::waitpid(Some(self.0), rustix::process::WaitOptions::empty());
        }
    }
}
