//! The job that the tests run: this program again, since the systems share no shell.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::support::eventually;

const ENTRY: &str = "portable::job::a_job_takes_its_steps";
/// The harness takes each further argument for the name of another test.
const MARK: &str = "steps:";

/// The command of a job that takes these steps, in its working directory.
pub fn job(steps: &[&str]) -> Vec<OsString> {
    let start = ["--exact", "--nocapture", "--", ENTRY, MARK].iter().chain(steps).map(OsString::from);
    [std::env::current_exe().unwrap().into()].into_iter().chain(start).collect()
}

fn note(text: &str) {
    let mut log = File::options().append(true).create(true).open("log").unwrap();
    log.write_all(format!("{text}\n").as_bytes()).unwrap();
}

fn command(argv: &[impl AsRef<std::ffi::OsStr>]) -> Command {
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]);
    command
}

#[expect(clippy::zombie_processes, reason = "the point is to leave them behind")]
fn take(steps: &[&str]) {
    let mut held = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let rest = &steps[index + 1..];
        match step.split_once(' ').unwrap_or((step, "")) {
            ("note", text) => note(text),
            ("note-variable", name) => note(&std::env::var(name).unwrap_or_default()),
            ("note-the-rest", _) => return note(&format!("{rest:?}")),
            ("await", file) => eventually("a file to appear", || Path::new(file).exists()),
            ("make", file) => fs::write(file, "").unwrap(),
            ("exit", code) => std::process::exit(code.parse().unwrap()),
            // The lock shows that this process lives.
            ("live", file) => {
                held.push(File::create(file).unwrap());
                held.last().unwrap().lock().unwrap();
            }
            ("note-life", file) => note(if super::rig::is_alive(file.as_ref()) { "alive" } else { "dead" }),
            #[cfg(unix)]
            ("zombie", _) => {
                let child =
                    std::os::unix::process::CommandExt::process_group(&mut Command::new("true"), 0).spawn();
                let child = rustix::process::WaitId::Pid(rustix::process::Pid::from_child(&child.unwrap()));
                let options = rustix::process::WaitIdOptions::EXITED | rustix::process::WaitIdOptions::NOWAIT;
                rustix::process::waitid(child, options).unwrap();
            }
            ("child", _) => return drop(command(&job(rest)).status()),
            ("background", count) => {
                let (theirs, ours) = rest.split_at(count.parse().unwrap());
                command(&job(theirs)).spawn().unwrap();
                return take(ours);
            }
            ("note-code-of", _) => return note(&command(rest).status().unwrap().code().unwrap().to_string()),
            other => panic!("no step {other:?}"),
        }
    }
}

/// In a job, this test is the way in.
#[test]
fn a_job_takes_its_steps() {
    let arguments = Vec::from_iter(std::env::args());
    if let Some(mark) = arguments.iter().position(|argument| argument == MARK) {
        take(&Vec::from_iter(arguments[mark + 1..].iter().map(String::as_str)));
        std::process::exit(0);
    }
    let rig = super::rig::Rig::new();
    let status =
        command(&job(&["note one", "child", "note two"])).current_dir(rig.path("")).output().unwrap().status;
    assert!(status.success());
    assert_eq!(rig.log(), ["one", "two"]);
}
