//! The same scripts under util-linux's flock and under ours.

use std::process::Stdio;

use super::site::Site;
use crate::support::{spawn_bound, wait_for};

/// `try` tells how a call ended, and `state` what the system's flock finds of a file's lock.
const PRELUDE: &str = r#"
exec 2> ../errors
try() { "$@" 2> ../said; echo "$?$([ -s ../said ] && echo '!')"; }
state() {
    if "$SYSTEM" -n "${1-f}" true; then echo free
    elif "$SYSTEM" -ns "${1-f}" true; then echo shared
    else echo exclusive; fi
}
export -f state
hold() { exec 8< f; "$SYSTEM" "$@" 8; }
blocked() { until grep -q -e "-> .*:$(stat -c %i f) " /proc/locks; do sleep 0.005; done; }
plain() { if [ "$UID" = 0 ]; then setpriv --bounding-set=-dac_override,-dac_read_search "$@"; else "$@"; fi; }
mkfifo ../go ../up
"#;

fn run(script: &str, is_ours: bool) -> String {
    let site = Site::new();
    let path = std::env::var("PATH").unwrap();
    let system =
        std::env::split_paths(&path).map(|directory| directory.join("flock")).find(|file| file.exists());
    let mut command = site.command("bash", &["-c", &format!("{PRELUDE}{script}")]);
    command.env("SYSTEM", system.expect("util-linux's flock")).stdout(Stdio::piped());
    if is_ours {
        command.env("PATH", format!("{}:{path}", site.links.display()));
    }
    let mut child = spawn_bound(command);
    wait_for(script, || child.try_wait().unwrap());
    let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    let errors = std::fs::read_to_string(site.work.join("../errors")).unwrap();
    output.split_whitespace().chain(errors.lines()).collect::<Vec<_>>().join(" ")
}

/// An exit code with `!` came with a message.
#[track_caller]
fn both(script: &str, expected: &str) {
    assert_eq!(run(script, false), expected, "the system's flock, on:\n{script}");
    assert_eq!(run(script, true), expected, "our flock, on:\n{script}");
}

#[test]
fn the_two_are_different_programs() {
    let script = "flock -V | cut -d' ' -f1-3";
    assert_eq!([run(script, false), run(script, true)], ["flock from util-linux", "flock from fairlock"]);
}

#[test]
fn a_command_runs_under_the_lock_that_was_asked_for() {
    both(
        r#"for mode in '' -x -e -s -u '-s -x' '-x -s' '-u -s' -sn --shared --exclusive --sh '-s --'; do
               flock $mode f bash -c state
           done; state"#,
        "exclusive exclusive exclusive shared free exclusive shared shared shared shared exclusive shared shared free",
    );
}

#[test]
fn a_command_keeps_its_arguments_streams_and_exit_code() {
    both(
        r#"flock f printf '[%s]' -n -- -c 'a b' '' --help $'\xff' | tr '\377' y; echo
           echo in | flock f cat
           try flock f sh -c 'exit 7'; try flock f sh -c 'kill -TERM $$'; try flock f sh -c 'kill -INT $$'
           try flock f -c 'echo $((1 + 1)); exit 3'; try flock f --command 'echo long'
           SHELL=echo flock f -c text; SHELL= flock f -c 'echo $0'
           echo 'echo bare' > script; chmod +x script; flock f ./script
           flock f sh -c '[ -e /proc/$$/fd/1 ] || echo closed >&4' 4>&1 >&- 3< /dev/null 0<&-"#,
        "[-n][--][-c][a b][][--help][y] in 7 143 130 2 3 long 0 -c text /bin/sh bare closed",
    );
}

#[test]
fn a_command_inherits_the_same_signals_and_environment() {
    both(
        r#"look='grep -E ^Sig(Blk|Ign) /proc/self/status'
           for ignored in USR1 PIPE URG; do
               diff <(trap '' $ignored; $look) <(trap '' $ignored; flock f $look) && echo same
           done
           diff <(env | grep -v ^_=) <(flock f env | grep -v ^_=) && echo same
           hold; $look > before; flock f $look > after 8<&- & blocked; "$SYSTEM" -u 8; wait
           diff <(grep Blk before) <(grep Blk after) && echo same"#,
        "same same same same same",
    );
}

#[test]
fn bad_usage_is_64() {
    both(
        r#"try flock; try flock -n; try flock f; try flock 9x; try flock -Z f true; try flock --n f true
           try flock -c true f; try flock f -c; try flock f -c a b; try flock -F -o f true; try flock -w
           for value in '' soon 1s; do try flock -w "$value" f true; done
           for value in '' x -1 256; do try flock -E "$value" f true; done
           try flock -w -1 f true; try flock -w inf f true; try flock -h > /dev/null"#,
        "64! 64! 64! 64! 64! 64! 64! 64! 64! 64! 64! 64! 64! 64! 64! 64! 64! 64! 71! 71!",
    );
}

#[test]
fn what_cannot_be_opened_or_run_has_its_own_code() {
    both(
        r#"try flock missing/f true; try flock '' true; try flock f/f true; try flock 7; try flock -u 7
           try flock -- -1; try flock 0 <&-
           try flock f no-such-command; try flock f ./f; try flock f -- true; try flock -F f no-such-command; state"#,
        "66! 66! 66! 65! 65! 65! 65! 69! 69! 69! 69! free",
    );
}

#[test]
fn a_missing_file_is_made_and_nothing_beside_it() {
    both(
        r#"umask 027; flock new true; stat -c '%a %s' new; echo kept > f; flock 9 true; ln -s far link; flock link true
           hold; flock f true 8<&- & blocked; "$SYSTEM" -u 8; wait; cat f; ls -A"#,
        "640 0 kept 9 f far link new",
    );
}

#[test]
fn directories_and_read_only_files_can_be_locked() {
    both(
        r#"mkdir d; flock d bash -c 'state d'; flock -s d/ bash -c 'state d'; (flock 9; state d) 9< d; ls d
           chmod 444 f; plain flock f bash -c state
           chmod 200 f; try plain flock f true; chmod 555 d; try plain flock d/new true"#,
        "exclusive shared exclusive exclusive 66! 66!",
    );
}

#[test]
fn a_busy_lock_gives_the_conflict_code_in_silence() {
    both(
        r#"hold
           for way in -n --nb --nonblock --nonblocking '-w 0' -w.02 '--wait 2e-2' --timeout=0.02 '-w 99 -n' \
               '-nE 42' '-E0 -w .02' '-s -n' '--verbose -n' '--verbose -w .02'; do try flock $way f echo ran; done
           hold -s; try flock -ns f echo ran; try flock -n f echo ran; (try flock -w .02 9; state) 9< f"#,
        "1 1 1 1 1 1 1 1 1 42 0 1 1! 1! ran 0 1 1 shared",
    );
}

#[test]
fn a_waiter_runs_after_the_holder_and_dies_of_a_signal() {
    both(
        r#"for way in '' -s '-w 60' -F -o; do
               hold; flock $way f echo second 8<&- & blocked; echo first; "$SYSTEM" -u 8; wait
           done
           hold; flock f echo ran 8<&- & blocked; kill $!; wait $!; echo $?; "$SYSTEM" -u 8; state"#,
        "first second first second first second first second first second 143 free",
    );
}

#[test]
fn a_descriptor_keeps_its_lock_until_it_is_closed_or_unlocked() {
    both(
        r#"exec 9> f; flock 9; state; flock 9; try flock -n 9; flock -u 9; state
           flock -s 9; exec 7>&9 9>&-; state; exec 7>&-; state
           (flock -n 200 || exit; state) 200>> f; state
           hold; exec 9< f; flock 9 8<&- & blocked; "$SYSTEM" -u 8; wait; state"#,
        "exclusive 0 free shared free exclusive free exclusive",
    );
}

#[test]
fn a_descriptor_changes_between_shared_and_exclusive() {
    both(
        r#"exec 9< f; flock -s 9; state; flock -x 9; state; flock -s 9; state
           hold -s; try flock -nx 9; "$SYSTEM" -u 8; state
           flock -s 9; hold -s; flock -x 9 8<&- & blocked; "$SYSTEM" -u 8; wait; state"#,
        "shared exclusive shared 1 free exclusive",
    );
}

#[test]
fn one_that_has_the_lock_does_not_wait_behind_those_who_wait_for_it() {
    both(
        r#"exec 9< f; flock -s 9; flock f echo writer 9<&- & blocked
           try flock -s 9; try flock -n -s f echo nested; flock -s f echo deeper 9<&-
           exec 9<&-; wait
           exec 9< f; flock 9; flock f echo writer 9<&- & blocked; try flock 9; try flock -n 9; try flock -s 9
           exec 9<&-; wait"#,
        "0 nested 0 deeper writer 0 0 0 writer",
    );
}

#[test]
fn a_daemon_keeps_the_lock_unless_the_descriptor_is_closed() {
    both(
        r#"for way in '' -o -F; do
               flock $way f sh -c 'read -r _ < ../go &'; state; echo > ../go; "$SYSTEM" f true
           done
           for way in '' -o; do flock $way f sh -c 'ls -l /proc/$$/fd' | grep -c 'work/f$'; done
           flock -o f bash -c state"#,
        "exclusive free exclusive 1 0 exclusive",
    );
}

#[test]
fn a_command_outlives_a_flock_that_is_killed() {
    both(
        r#"for way in '' -o; do
               flock $way f sh -c 'echo > ../up; read -r _ < ../go' & read -r _ < ../up
               kill $!; wait $!; echo $?; state; echo > ../go; "$SYSTEM" f true
           done"#,
        "143 exclusive 143 free",
    );
}

#[test]
fn without_a_fork_the_command_is_the_same_process() {
    both(
        r#"for way in -F ''; do
               hold; flock $way f sh -c 'echo $$' > pid 8<&- & blocked; "$SYSTEM" -u 8; wait
               [ "$(cat pid)" = $! ] && echo same || echo child
           done"#,
        "same child",
    );
}

#[test]
fn verbose_lines_are_the_same() {
    both(
        r#"flock --verbose f true | tr -s 0-9 N; flock --verbose 9 9< f | tr -s 0-9 N"#,
        "flock: getting lock took N.N seconds flock: executing true flock: getting lock took N.N seconds",
    );
}

#[test]
fn a_script_can_lock_itself() {
    both(
        r#"cat > job <<'END'
#!/bin/bash
[ "$LOCKED" = "$0" ] || exec env LOCKED="$0" flock -en "$0" "$0" "$@"
state job; echo "$1"; LOCKED= ./job; echo $?
END
           chmod +x job; ./job once"#,
        "exclusive once 1",
    );
}

#[test]
fn a_waiter_with_no_descriptor_to_spare_still_waits() {
    both(
        r#"hold; for limit in 5 8 12 16; do (exec 3<&- 4<&- 8<&-; ulimit -n $limit; exec flock -w .03 f echo ran); echo $?; done"#,
        "1 1 1 1",
    );
}
