//! `--supersede=N`: a lower N never displaces a higher one, whichever came first.

use super::rig::{IDLE, Rig};

everywhere!(a_slower_lower_job_gives_way, a_higher_job_displaces_a_waiter_and_not_a_holder);

fn a_slower_lower_job_gives_way(rig: &Rig) {
    let mut holder = rig.hold("x", IDLE);
    let mut v3 = rig.join("x --supersede=3", "echo v3 >> deployed");
    rig.run("x --supersede=2", "echo v2 >> deployed").exits(79);
    holder.end_input();
    v3.exits(0);
    // Also once the queue is empty.
    rig.run("x --supersede=2", "echo v2 >> deployed").exits(79).says("3 has had");
    rig.run("x --supersede=2 -n -E 0", "echo v2 >> deployed").exits(0);
    rig.shell("fairlock acquire x --supersede=2 --max-hold 1m").exits(79);
    rig.run("x --supersede=3", "echo again >> deployed").exits(0);
    rig.run("x", "echo rollback >> deployed").exits(0);
    assert_eq!(rig.read("deployed"), "v3\nagain\nrollback\n");
    assert!(rig.fairlock("log x --json").exits(0).stdout().contains(r#""highest_rank":3"#));
    rig.fairlock("log x --clear").exits(0);
    rig.run("x --supersede=2", "true").exits(0);
}

fn a_higher_job_displaces_a_waiter_and_not_a_holder(rig: &Rig) {
    let mut holder = rig.hold("x --supersede=9", IDLE);
    let mut v10 = rig.join("x --supersede=10", "false");
    let mut v11 = rig.join("x --supersede=11", "true");
    v10.exits(79);
    assert!(rig.fairlock("status").exits(0).stdout().contains("exclusive, rank 11"));
    holder.end_input().exits(0);
    v11.exits(0);
}

#[test]
fn a_job_that_is_done_sends_nobody_away() {
    let rig = &Rig::local();
    rig.run("x --once a", "true").exits(0);
    let (mut holder, mut waiter) = (rig.hold("x", IDLE), rig.join("x --once b --supersede", "true"));
    rig.run("x --once a --supersede", "false").exits(0);
    holder.end_input();
    waiter.exits(0);
}

#[test]
fn a_nested_run_with_a_rank_enters_only_a_hold_of_that_rank() {
    let rig = Rig::local();
    let step = |rank| format!("fairlock run x --supersede={rank} echo ran");
    rig.run("x", &step(2)).exits(78).says("without the rank 2").prints("");
    rig.run("x --supersede=2", &step(1)).exits(79).says("with the rank 2").prints("");
    rig.run("x --supersede=2", &step(3)).exits(78).says("without the rank 3").prints("");
    rig.run("x --supersede=2", &format!("fairlock run x {}", step(2))).exits(0).prints("ran\n");
    let side_by_side = format!("for _ in 1 2 3 4 5 6; do {} & done; wait", step(2));
    rig.run("x --supersede=2", &side_by_side).exits(0).prints(&"ran\n".repeat(6));
}
