//! Help, and bad input to the options that every subcommand has.

use std::collections::BTreeSet;

use super::expect;
use crate::support::Port;

const SUBCOMMANDS: [&str; 11] = [
    "run",
    "acquire",
    "release",
    "reserve",
    "log",
    "status",
    "revoke",
    "check",
    "fence",
    "completions",
    "man",
];

#[test]
fn every_subcommand_has_help_with_an_example() {
    for subcommand in SUBCOMMANDS {
        for flag in ["-h", "--help"] {
            assert!(expect(0, &[subcommand, flag]).0.contains("Example"), "{subcommand} {flag}");
        }
    }
    assert!(expect(0, &["--version"]).0.contains(env!("CARGO_PKG_VERSION")));
}

const REFERENCE: &str = include_str!("../../docs/reference/command.md");

fn options_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.filter(|word| word.starts_with("--") && word.contains(char::is_alphabetic)).collect()
}

#[test]
fn the_help_the_man_page_the_completions_and_the_reference_have_the_same_options() {
    let man = expect(0, &["man"]).0.replace("\\-", "-");
    let scripts = ["bash", "zsh", "fish"].map(|shell| expect(0, &["completions", shell]).0);
    let help = SUBCOMMANDS.iter().chain(&["schema"]).map(|subcommand| expect(0, &[subcommand, "-h"]).0);
    let help = String::from_iter(help);
    let listed = Vec::from_iter(help.lines().filter(|line| line.trim_start().starts_with('-'))).join("\n");
    assert_eq!(options_in(&listed), options_in(REFERENCE));
    for option in options_in(&listed) {
        assert!(man.contains(option), "the man page lacks {option}");
        assert!(scripts.iter().all(|script| script.contains(&option[2..])), "completions lack {option}");
    }
    let help = expect(0, &["flock", "-h"]).0;
    let reference = options_in(include_str!("../../docs/reference/flock.md"));
    assert_eq!(Vec::from_iter(reference.difference(&options_in(&help))), [&""; 0]);
}

#[test]
fn the_man_page_has_the_usage_that_the_help_has() {
    let man = expect(0, &["man"]).0.replace("\\-", "-");
    for subcommand in ["run", "acquire", "release", "reserve", "flock", "status"] {
        let help = expect(0, &[subcommand, "-h"]).0;
        let usage = help.lines().find_map(|line| line.strip_prefix("Usage: ")).unwrap();
        assert!(man.lines().any(|line| line == usage), "the man page lacks {usage}");
    }
}

#[test]
fn the_help_the_man_page_and_the_reference_have_the_same_exit_codes_and_variables() {
    let help = expect(0, &["--help"]).0 + &expect(0, &["run", "--help"]).0;
    let man = expect(0, &["man"]).0;
    let is_of_interest = |word: &&str| word.starts_with("FAIRLOCK_") || word.parse::<u8>().is_ok();
    let in_help = help.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let in_reference = REFERENCE.lines().filter_map(|line| line.split('|').nth(1));
    let in_reference = in_reference.flat_map(|cell| cell.split([' ', ',', '`']));
    let in_reference = BTreeSet::from_iter(in_reference.filter(is_of_interest));
    assert_eq!(BTreeSet::from_iter(in_help.filter(is_of_interest)), in_reference);
    assert!(in_reference.len() > 10 && in_reference.iter().all(|word| man.contains(word)));
}

#[test]
fn bad_input_names_the_cause() {
    let cases: [(&[&str], &str); 9] = [
        (&[], "Usage"),
        (&["status", "--url", ""], "it is empty"),
        (&["status", "--url", "127.0.0.1:2181,127.0.0.2:2181/app"], "zk://127.0.0.1:2181,127.0.0.2:2181/app"),
        (&["status", "--url", "http://127.0.0.1:2379"], "etcd://127.0.0.1:2379"),
        (&["status", "--url", "zk://127.0.0.1/app?dialekt=kazoo"], "unknown option \"dialekt\""),
        (&["status", "a//b", "--url", "mem://x"], "empty segment"),
        (&["status", "--connect-timeout", "soon"], "500ms"),
        (&["check", "--url", "mem://x"], "NAME"),
        (&["check", "x", "--url", "mem://x"], "FENCE"),
    ];
    for (args, cause) in cases {
        let (output, error) = expect(64, args);
        assert!(output.is_empty() && error.contains(cause), "{args:?}: {error}");
    }
}

#[test]
#[cfg(all(feature = "zookeeper", feature = "etcd"))]
fn a_closed_port_is_unreachable_and_the_password_is_not_shown() {
    let port = Port::reserve();
    for scheme in ["zk", "etcd"] {
        let url = format!("{scheme}://ci:hunter2@{}/app", port.address());
        let error = expect(69, &["status", "--url", &url, "--connect-timeout", "500ms"]).1;
        assert!(error.contains(&port.address().to_string()) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn the_habits_of_flock_work_or_get_a_tip() {
    for args in [&["deploy", "./deploy.sh"][..], &["-n", "/var/lock/x.lock", "true"]] {
        assert!(expect(64, args).1.contains("fairlock run [OPTIONS] NAME COMMAND"), "{args:?}");
    }
    assert!(!expect(64, &["status", "-n"]).1.contains("fairlock run"));
    let locks = crate::support::scratch_dir();
    let url = locks.path().to_str().unwrap();
    for option in ["-e", "--nb", "--nonblocking", "--wait=30"] {
        expect(0, &["run", "--url", url, option, "/no/such/x.lock", "true"]);
    }
    assert!(expect(127, &["run", "--url", url, "x", "echo hi"]).1.contains("sh -c"));
}
