//! What Linux tells of the machine and its processes.

use std::fs;
use std::process::Command;

use crate::support::servers;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Nanoseconds on the clock that every driver reads.
pub fn now() -> i64 {
    nanoseconds(ClockId::Monotonic)
}

pub fn nanoseconds(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// A process's memory in KiB: `Rss`, or `Pss`, which divides each shared page among its users.
pub fn memory_kib(pid: u32, kind: &str) -> f64 {
    kib(&format!("/proc/{pid}/smaps_rollup"), kind)
}

/// The processor time that the compilers of a JVM have used. Any other process has none.
pub fn compile_time(pid: u32) -> Duration {
    processor_time(pid, "CompilerThre")
}

/// What those of a process's threads have used that have `word` in their name.
pub fn processor_time(pid: u32, word: &str) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).expect("list a process's threads").flatten();
    let nanoseconds = threads.filter_map(|thread| {
        let read = |file| fs::read_to_string(thread.path().join(file)).ok();
        read("comm").filter(|name| name.contains(word))?;
        read("schedstat")?.split(' ').next()?.parse::<u64>().ok()
    });
    Duration::from_nanos(nanoseconds.sum())
}

/// These processes and their descendants.
pub fn process_trees(roots: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let entries = fs::read_dir("/proc").expect("list /proc");
    let pids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<u32>().ok());
    let with_parent = |pid| Some((pid, field(&format!("/proc/{pid}/status"), "PPid")?.parse::<u32>().ok()?));
    let all = Vec::from_iter(pids.filter_map(with_parent));
    let children = |parents: &Vec<u32>| {
        let children = all.iter().filter(|(_, parent)| parents.contains(parent)).map(|&(pid, _)| pid);
        Some(Vec::from_iter(children)).filter(|children| !children.is_empty())
    };
    std::iter::successors(Some(Vec::from_iter(roots)), children).flatten().collect()
}

/// The hardware and the versions, as a sentence.
pub fn describe() -> String {
    let processor = field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into());
    let memory = kib("/proc/meminfo", "MemTotal") / 1024.0 / 1024.0;
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    let kernel = kernel.split('-').next().unwrap_or_default();
    let disk = output(Command::new("df").arg("--output=fstype").arg(std::env::temp_dir()));
    let disk = disk.lines().last().unwrap_or("an unknown file system");
    let packages = [("Curator", "libcurator-recipes-java"), ("flock", "util-linux")];
    let versions = packages.map(|(name, package)| {
        let version = output(Command::new("dpkg-query").args(["-Wf", "${source:Upstream-Version}", package]));
        format!("{name} {version}")
    });
    let [zookeeper, etcd] = [servers::zookeeper_version(), servers::etcd_version()]
        .map(|[major, minor, patch]| format!("{major}.{minor}.{patch}"));
    let postgres = output(Command::new(servers::postgres("postgres")).arg("--version"));
    let postgres = postgres.split_whitespace().nth(2).expect("PostgreSQL's version");
    let java = output(Command::new("java").arg("--version"));
    let java = java.split(' ').take(2).collect::<Vec<_>>().join(" ");
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    format!(
        "{} cores of {processor}, {memory:.0} GiB, Linux {kernel}, data on {disk}. PostgreSQL {postgres}, \
         ZooKeeper {zookeeper}, etcd {etcd}, {}, {java}. fairlock is a {build} build.",
        cores(),
        versions.join(", "),
    )
}

fn output(command: &mut Command) -> String {
    command.output().map(|output| String::from_utf8_lossy(&output.stdout).into()).unwrap_or_default()
}

fn kib(file: &str, name: &str) -> f64 {
    let value = field(file, name).and_then(|text| text.strip_suffix(" kB")?.parse().ok());
    value.unwrap_or_else(|| panic!("no {name} in {file}"))
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let (_, value) =
        text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
    Some(value.trim().into())
}
