//! What people and their tools are shown of a queue.

use serde_json::{Value, json};

use super::rig::{IDLE, Rig, answered};
use crate::support::pty::Terminal;
use crate::support::wait_for;

everywhere!(status_shows_positions_members_and_holds, recursive_status_takes_in_the_names_under_one);

fn locks(rig: &Rig, words: &str) -> Value {
    let status: Value = serde_json::from_str(&rig.fairlock(words).exits(0).stdout()).unwrap();
    status["locks"].clone()
}

fn status_shows_positions_members_and_holds(rig: &Rig) {
    let _runs = (
        rig.hold("x --pool b,a,c --take 2 --label v42", IDLE),
        rig.join("x --pool a,c --take 2", IDLE),
        rig.hold("x --slots 4 --take 3", IDLE),
    );
    let tickets = wait_for("the start of the hold", || {
        Some(locks(rig, "status x --json")[0]["tickets"].take())
            .filter(|all| all[0]["held_since"].is_string())
    });
    let shown = |at: usize| json!([tickets[at]["state"], tickets[at]["position"], tickets[at]["members"]]);
    assert_eq!(shown(0), json!(["holding", null, ["b", "a"]]));
    assert_eq!((shown(1), &tickets[1]["held_since"]), (json!(["waiting", 1, []]), &Value::Null));
    assert_eq!(shown(2), json!(["holding", null, ["0", "1", "2"]]));
    let table = rig.fairlock("status").exits(0).stdout();
    assert!(
        ["2 holding, 1 waiting", "pool b,a", "pool, 2 of 2"].iter().all(|text| table.contains(text)),
        "{table}"
    );

    let holder = format!("pid {} (v42) for ", tickets[0]["pid"]);
    rig.run("x -n", "true").exits(75).says("busy; held by ").says(&holder);
    answered(|| rig.run("x -w 1", "true")).exits(75).says("timed out").says(&holder);
}

fn recursive_status_takes_in_the_names_under_one(rig: &Rig) {
    let _holder = rig.hold("a --also a/b --also a/b/c --also ab --also a.b --also b/a", IDLE);
    let names = |words| {
        Value::from_iter(locks(rig, words).as_array().unwrap().iter().map(|lock| lock["name"].clone()))
    };
    assert_eq!(names("status a --recursive --json"), json!(["a", "a/b", "a/b/c"]));
    assert_eq!(names("status b/ -r --json"), json!(["b/a"]));
    assert_eq!(names("status c -r --json"), json!([]));
    assert!(rig.fairlock("status c -r").exits(0).stdout().starts_with("No lock under c is in use"));
}

#[test]
fn a_verbose_log_gets_a_line_for_each_position() {
    let rig = &Rig::local();
    let (mut first, _second) = (rig.hold("x", IDLE), rig.join("x --label second", IDLE));
    let third = rig.join("x -v", "true");
    third.await_message("2nd in line");
    first.end_input();
    third.await_message("(second)");
    assert_eq!(
        (third.stderr().matches(" in line").count(), third.stderr().matches("next in line").count()),
        (2, 1)
    );
}

#[test]
fn gauges_keep_a_name_as_text() {
    let rig = &Rig::local();
    let _holder = rig.hold(r#"a"}\b"#, IDLE);
    let gauges = rig.fairlock("status --prometheus").exits(0).stdout();
    for line in ["# TYPE fairlock_holders gauge", r#"fairlock_holders{name="a\"}\\b"} 1"#] {
        assert!(gauges.lines().any(|other| other == line), "{gauges}");
    }
    assert!(
        rig.fairlock("status x --prometheus").exits(0).stdout().contains("fairlock_waiters{name=\"x\"} 0\n")
    );
}

#[test]
fn a_terminal_gets_colour_and_q_ends_a_watch() {
    let rig = &Rig::local();
    let (_holder, mut terminal) = (rig.hold("x", IDLE), Terminal::shell(rig.program("bash")));
    terminal.enter("NO_COLOR= fairlock status").expect("\x1b[32m").expect_code(0);
    assert!(
        !terminal.enter("NO_COLOR=1 fairlock status").until(crate::support::pty::PROMPT).contains('\x1b')
    );
    // The echo of the next line shows that the terminal's settings are back.
    terminal.enter("fairlock status --watch").expect("1 holding").press("q").expect_code(0);
    terminal.enter("fairlock status --watch").expect("1 holding").press("\x03").expect_code(130);
}

#[test]
fn completion_offers_the_names_in_use() {
    let rig = &Rig::local();
    let _holder = rig.hold("deploy/api --also deploy/web --also db --also d$(reboot)", IDLE);
    let offers = |line: &str| {
        let script = format!(
            r#"eval "$(fairlock completions bash)"; COMP_LINE='{line}'; COMP_POINT=${{#COMP_LINE}}
            COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _fairlock fairlock "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}""#
        );
        rig.shell(&script).exits(0).stdout()
    };
    assert_eq!(offers("fairlock status d"), "db deploy/api deploy/web\n");
    assert_eq!(offers("fairlock run -w 5 deploy/w"), "deploy/web\n");
    assert_eq!(offers("fairlock log --cl"), "--clear\n");
    assert!(!offers("fairlock run x d").contains("deploy"));
}
