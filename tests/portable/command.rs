//! Each subcommand, and what is refused.

use super::job::job;
use super::rig::{FAIRLOCK, Rig, code_of, run};

#[test]
fn contending_jobs_run_one_at_a_time_and_in_order() {
    let rig = Rig::new();
    let mut runs = Vec::new();
    for number in 1..=5 {
        runs.push(
            rig.start("run job", &[&format!("note in {number}"), "await go", &format!("note out {number}")]),
        );
        rig.wait_for_queue("job", number);
    }
    rig.run("run -n job", &["note never"]).expect(75, "job");
    rig.run("status job", &[]).expect(0, "4 waiting");
    rig.make("go");
    runs.iter_mut().for_each(|run| assert_eq!(code_of(run), 0));
    assert_eq!(rig.log(), Vec::from_iter((1..=5).flat_map(|n| [format!("in {n}"), format!("out {n}")])));
    crate::chaos::wait_until_tidy(rig.url.as_ref());
}

#[test]
fn a_job_gets_its_arguments_unchanged_and_gives_its_code() {
    let rig = Rig::new();
    let words = ["", "a b", r#"say "hi""#, r"C:\dir\", r#"\""#, "%PATH% $HOME", "a&b|c^d", "*", "日本", "-c"];
    rig.run("run job --", &[&["note-the-rest"], &words[..]].concat()).expect(0, "");
    assert_eq!(rig.log(), [format!("{words:?}")]);
    rig.run("run job", &["exit 3"]).expect(3, "");
    rig.run("run job no-such-program", &[]).expect(127, "command not found");
}

#[test]
fn text_is_run_by_the_systems_shell_with_the_grants_variables() {
    let rig = Rig::new();
    let text = if cfg!(windows) {
        r#"echo "%FAIRLOCK_SLOT%"&& exit 4"#
    } else {
        r#"echo "\"$FAIRLOCK_SLOT\"" && exit 4"#
    };
    let mut command = rig.command("run --pool a,b --take 2 job -c", &[]);
    command.arg(text);
    assert_eq!(run(command).expect(4, "").trim(), r#""a,b""#);
}

#[test]
fn a_run_waits_until_it_is_ready() {
    let rig = Rig::new();
    let with_check = |words: &str| {
        let mut command = rig.command(words, &[]);
        command
            .arg(if cfg!(windows) { "if not exist go exit 1" } else { "test -e go" })
            .args(job(&["note ran"]));
        command
    };
    run(with_check("run -n job --ready")).expect(75, "ready");
    let mut waiter = crate::support::spawn_bound(with_check("run job --ready"));
    rig.wait_for_queue("job/fairlock.aside", 1);
    assert_eq!(rig.log(), [""; 0]);
    rig.make("go");
    assert_eq!(code_of(&mut waiter), 0);
    assert_eq!(rig.log(), ["ran"]);
}

#[test]
fn the_record_has_each_outcome_and_a_key_is_done_once() {
    let rig = Rig::new();
    rig.run("run --record job", &["exit 3"]).expect(3, "");
    rig.run("run --once today job", &["note-variable FAIRLOCK_PREVIOUS"]).expect(0, "");
    rig.run("run --once today job", &["note again"]).expect(0, "");
    assert_eq!(rig.log(), ["failed"]);
    assert!(rig.run("log job", &[]).expect(0, "today").contains("failed"));
}

#[test]
fn a_reservation_stands_with_no_process_until_it_is_released() {
    let rig = Rig::new();
    let output = rig.run("reserve job --label frozen", &[]).expect(0, "FAIRLOCK_TICKET=");
    rig.run("run -n job", &["note never"]).expect(75, "frozen");
    let mut waiter = rig.start("run job", &["note ran"]);
    rig.wait_for_queue("job", 2);
    let id = output.trim().strip_prefix("FAIRLOCK_TICKET=").unwrap();
    rig.run(&format!("release job {id}"), &[]).expect(0, "");
    assert_eq!(code_of(&mut waiter), 0);
    assert_eq!(rig.log(), ["ran"]);
}

#[test]
fn check_knows_the_enclosing_run() {
    let rig = Rig::new();
    rig.run("run --url ./other job", &["note-variable FAIRLOCK_HELD", "note-code-of", FAIRLOCK, "check"])
        .expect(0, "");
    let [held, code] = &rig.log()[..] else { panic!("{:?}", rig.log()) };
    assert_eq!(code, "0");
    let mut late = rig.command("check", &[]);
    late.env("FAIRLOCK_HELD", held);
    run(late).expect(76, "no longer holds");
}

#[test]
fn a_nested_run_is_refused_only_for_the_same_lock() {
    let rig = Rig::new();
    let nested =
        |words: &[&str]| rig.run("run --also other job", &[&["note-code-of", FAIRLOCK], words].concat());
    nested(&["run", "job", "-c", "exit 5"]).expect(0, "a nested run needs Linux");
    nested(&["run", "third", FAIRLOCK, "run", "other", "-c", "exit 5"]).expect(0, "a nested run needs Linux");
    nested(&["reserve", "job", "--label", "x"]).expect(0, "an enclosing run holds");
    nested(&["run", "third", "-c", "exit 5"]).expect(0, "");
    nested(&["run", "--url", "./elsewhere", "job", "-c", "exit 5"]).expect(0, "");
    assert_eq!(rig.log(), ["78", "78", "78", "5", "5"]);
}

#[test]
fn what_needs_linux_is_refused_by_name() {
    let rig = Rig::new();
    for (words, name) in [
        ("acquire job --max-hold 1m", "`fairlock acquire`"),
        ("run --pause 1m job -c exit", "--pause"),
        ("flock 9", "a lock on the descriptor 9"),
        ("flock -F file -c exit", "--no-fork"),
        ("flock -u file -c exit", "--unlock"),
        ("flock --start 3 file -c exit", "--fcntl, --start or --length"),
    ] {
        rig.run(words, &[]).expect(64, &format!("{name} needs Linux"));
    }
    assert!(!rig.path("locks").exists() && !rig.path("file").exists());
}
