//! `fairlock reserve`: a ticket with no process, which is plain to see.

use rustix::process::Signal;
use serde_json::Value;

use super::rig::{IDLE, Rig};
use crate::support::pty::Terminal;
use crate::support::{Action, Pick, eventually};

everywhere!(
    it_waits_its_turn_and_stands_until_it_is_released,
    revoke_lifts_it,
    one_that_ends_before_its_turn_leaves_nothing,
    one_that_cannot_be_printed_is_lifted,
);

mod silence {
    use super::one_that_is_in_doubt_is_named;

    on_services!(one_that_is_in_doubt_is_named);
}

fn reserve(rig: &Rig, options: &str) -> String {
    ticket_in(&rig.fairlock(&format!("reserve x --label sale {options}")).exits(0).is_silent().stdout())
}

fn ticket_in(output: &str) -> String {
    output.lines().next().unwrap().strip_prefix("FAIRLOCK_TICKET=").unwrap().into()
}

fn it_waits_its_turn_and_stands_until_it_is_released(rig: &Rig) {
    let mut holder = rig.hold("x", IDLE);
    rig.fairlock("reserve x --label sale -n").exits(75).says("held by").prints("");
    let mut reserving = rig.fairlock("reserve x --label sale");
    eventually("its ticket", || rig.ticket_of(&reserving).is_some());
    let mut waiter = rig.join("x", "echo ran");
    holder.end_input();
    let id = ticket_in(&reserving.exits(0).stdout());
    let remedy = format!("`fairlock release x {id}` lifts it");

    rig.run("x -n", "true").exits(75).says("busy; reserved by ").says("(sale)").says(&remedy);
    let table = rig.fairlock("status").exits(0).stdout();
    assert!(table.contains(" reserved ") && table.contains(&remedy), "{table}");
    let status: Value = serde_json::from_str(&rig.fairlock("status x --json").exits(0).stdout()).unwrap();
    let shown = &status["locks"][0]["tickets"][0];
    assert!(
        shown["id"] == id && shown["reserved"] == true && shown["pid"].is_null() && shown["user"].is_string()
    );
    rig.fairlock(&format!("release y {id}")).exits(64).says(r#"is for "x", not for "y""#);
    assert_eq!(waiter.stdout(), "");

    rig.fairlock(&format!("release x {id}")).exits(0).is_silent();
    waiter.exits(0).prints("ran\n");
    rig.fairlock(&format!("release x {id}")).exits(0).says("released already");
}

fn revoke_lifts_it(rig: &Rig) {
    reserve(rig, "--pool 1");
    assert!(
        rig.fairlock("reserve x --label sale --slots 4 --take 2")
            .exits(0)
            .stdout()
            .ends_with("\nFAIRLOCK_SLOT=0,2\n")
    );
    rig.run("x --slots 4", "echo $FAIRLOCK_SLOT").exits(0).prints("3\n");
    rig.run("x --slots 3", "true").exits(78).says("4 slots").says("reserved by");
    rig.fairlock("release x 1-1").exits(0).says("a reservation still stands (sale)");
    rig.fairlock("revoke x").exits(64);
    assert!(
        rig.fairlock(&format!("revoke x {}", rig.tickets("x")[0].sequence()))
            .exits(0)
            .stdout()
            .starts_with("lifted")
    );
    rig.run("x --slots 4", "echo $FAIRLOCK_SLOT").exits(0).prints("1\n");
    rig.fairlock("revoke x").exits(0);
    assert_eq!(rig.tickets("x"), []);
}

fn one_that_ends_before_its_turn_leaves_nothing(rig: &Rig) {
    let mut holder = rig.hold("x", IDLE);
    for signal in [Signal::TERM, Signal::INT, Signal::KILL] {
        let mut reserving = rig.fairlock("reserve x --label sale");
        eventually("its ticket", || rig.ticket_of(&reserving).is_some());
        reserving.signal(signal);
        assert!(!reserving.status().success());
        assert!(signal == Signal::KILL || rig.tickets("x").len() == 1);
    }
    holder.end_input().exits(0);
    rig.run("x", "true").exits(0);
    assert_eq!(rig.tickets("x"), []);
}

fn one_that_cannot_be_printed_is_lifted(rig: &Rig) {
    rig.shell("fairlock reserve x --label sale > /dev/full").exits(74).says("nothing is reserved");
    assert_eq!(rig.tickets("x"), []);
}

fn one_that_is_in_doubt_is_named(rig: &Rig) {
    rig.run("x", "true").exits(0);
    for limit in ["", "-w 20"] {
        let proxy = rig.cluster.unwrap().member(0).proxy();
        let fault = proxy.arm(Pick::next().containing(r#""reserved""#), Action::LoseReplyAndRefuse);
        let mut reserving =
            rig.fairlock(&format!("reserve x --label sale {limit} --url {}", proxy.url(&rig.root)));
        fault.wait();
        let id = rig.tickets("x")[0].id().to_owned();
        if limit.is_empty() {
            reserving.signal(Signal::TERM);
            reserving.await_message("may stand");
            reserving.signal(Signal::TERM);
        }
        reserving
            .exits(if limit.is_empty() { 143 } else { 69 })
            .says(&format!("may stand, with the ticket {id};"));
        rig.fairlock(&format!("release x {id}")).exits(0).is_silent();
    }
}

#[test]
fn the_live_line_says_who_made_it_and_how_to_lift_it() {
    let rig = &Rig::local();
    for command in ["run x true", "reserve x --label next"] {
        let id = reserve(rig, "");
        let mut terminal = Terminal::shell(rig.program("bash"));
        terminal.enter(&format!("fairlock {command}")).expect("\"x\" is reserved by ").expect("(sale)");
        terminal.expect(&format!("`fairlock release x {id}` lifts it")).expect("next in line, reserved by ");
        rig.fairlock(&format!("release x {id}")).exits(0);
        terminal.expect_code(0);
    }
}

#[test]
fn it_does_not_wait_for_its_own_enclosing_run() {
    let rig = &Rig::local();
    rig.run("x", "fairlock reserve x --label sale").exits(78).says("enclosing run");
    rig.run("other", "fairlock reserve x --label sale").exits(0);
    assert!(rig.tickets("x")[0].is_reserved());
}

#[test]
fn the_suggested_command_keeps_a_name_as_text() {
    let rig = &Rig::local();
    rig.shell(r#"fairlock reserve --label sale -- "-it's \$(touch owned)""#).exits(0);
    let table = rig.fairlock("status").exits(0).stdout();
    rig.shell(table.split('`').nth(1).unwrap()).exits(0).is_silent();
    assert!(!rig.path("owned").exists() && rig.fairlock("status").exits(0).stdout().starts_with("No lock"));
}
