//! The shape of the source: no path points up the floors, no files of a back end or of the command import in a circle,
//! and the system is called only from an `os/`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// From the bottom. The command is a crate of its own, so the compiler keeps it to the public API.
const FLOORS: [&str; 7] = ["model", "runtime", "store", "driver", "backend", "queue", "api"];

const COMMAND_FLOORS: [&str; 14] = [
    "text",
    "duration",
    "log",
    "exit",
    "job",
    "os",
    "output",
    "records",
    "aside",
    "connection",
    "hold",
    "commands",
    "cli",
    "main",
];

/// A module's path from the crate's root, or an item's.
type Module = Vec<String>;
type Sources = BTreeMap<Module, String>;

fn module(text: &str) -> Module {
    text.split("::").map(String::from).collect()
}

fn read_sources(directory: &Path, parent: &[String], sources: &mut Sources) {
    for entry in std::fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let own = if stem == "mod" { parent.to_vec() } else { [parent, &[stem.to_owned()]].concat() };
        if path.is_dir() {
            read_sources(&path, &own, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") && stem != "tests" {
            sources.insert(own, std::fs::read_to_string(path).unwrap());
        }
    }
}

fn library() -> Sources {
    let mut sources = Sources::new();
    read_sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut sources);
    sources.retain(|own, _| !["bin", "lib", "simulation"].contains(&&*own[0]));
    sources
}

fn command() -> Sources {
    let mut sources = Sources::new();
    read_sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/bin/fairlock"), &[], &mut sources);
    sources
}

/// The words and punctuation of a file, without its comments and its module of tests.
fn tokens(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let mut spaced = String::new();
    for line in code.lines().filter(|line| !line.trim_start().starts_with("//")) {
        for c in line.chars().chain(['\n']) {
            if c.is_alphanumeric() || c == '_' { spaced.push(c) } else { spaced.extend([' ', c, ' ']) }
        }
    }
    spaced.replace(":  :", "::").split_whitespace().map(String::from).collect()
}

/// Adds the paths of the tree at the start of `tokens`, such as `a::{b, c::d}`, and returns what follows it.
fn read_tree<'a>(mut tokens: &'a [String], mut path: Module, paths: &mut Vec<Module>) -> &'a [String] {
    loop {
        match &*tokens[0] {
            "{" => {
                while tokens[0] != "}" && tokens[1] != "}" {
                    tokens = read_tree(&tokens[1..], path.clone(), paths);
                    tokens = &tokens[tokens.iter().position(|token| token == "," || token == "}").unwrap()..];
                }
                return &tokens[if tokens[0] == "}" { 1 } else { 2 }..];
            }
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            "self" => {}
            word => path.push(word.into()),
        }
        if tokens.get(1).is_none_or(|next| next != "::") {
            paths.push(path);
            return &tokens[1..];
        }
        tokens = &tokens[2..];
    }
}

/// Every path in a file that starts at the root, at the file's parent, or at the file or a child of it.
fn paths(own: &Module, sources: &Sources) -> Vec<Module> {
    let (tokens, mut paths) = (tokens(&sources[own]), Vec::new());
    let mut rest = &tokens[..];
    while let [word, next, ..] = rest {
        let is_child = || sources.contains_key(&[&own[..], std::slice::from_ref(word)].concat());
        let starts = next == "::" && (["crate", "super", "self"].contains(&&**word) || is_child());
        rest = if starts { read_tree(rest, own.clone(), &mut paths) } else { &rest[1..] };
    }
    paths
}

/// What the crate's root exports belongs to the top floor.
fn upward_paths(floors: &[&str], sources: &Sources) -> Vec<String> {
    let floor = |path: &Module| floors.iter().position(|floor| path.first().is_some_and(|top| top == floor));
    let mut found = Vec::new();
    for own in sources.keys() {
        let ours = floor(own).unwrap_or_else(|| panic!("{} is on no floor", own.join("::")));
        let upward =
            paths(own, sources).into_iter().filter(|path| floor(path).unwrap_or(floors.len() - 1) > ours);
        found.extend(upward.map(|path| format!("{} uses {}", own.join("::"), path.join("::"))));
    }
    found
}

/// The files under `root` that can reach themselves by their imports.
fn circles(root: &[String], sources: &Sources) -> Vec<String> {
    let file_of =
        |path: Module| (0..=path.len()).rev().map(|n| path[..n].to_vec()).find(|it| sources.contains_key(it));
    let uses = |own: &Module| -> BTreeSet<Module> {
        paths(own, sources)
            .into_iter()
            .filter_map(file_of)
            .filter(|file| file != own && file.starts_with(root))
            .collect()
    };
    let files = sources.keys().filter(|own| own.starts_with(root));
    let graph: BTreeMap<_, _> = files.map(|own| (own, uses(own))).collect();
    let reaches_itself = |start: &Module| {
        let (mut seen, mut next) = (BTreeSet::new(), Vec::from_iter(&graph[start]));
        while let Some(file) = next.pop() {
            if seen.insert(file) {
                next.extend(&graph[file]);
            }
        }
        seen.contains(start)
    };
    graph.keys().filter(|own| reaches_itself(own)).map(|own| own.join("::")).collect()
}

/// The files outside the folder `os` that name something which not every system has.
fn calls_to_the_system(os: &str, sources: &Sources) -> Vec<String> {
    let calls = |source: &str| {
        let tokens = tokens(source);
        tokens.iter().any(|token| ["libc", "rustix", "windows_sys", "unsafe"].contains(&&**token))
            || tokens.windows(2).any(|path| path[1] == "::" && ["fd", "unix"].contains(&&*path[0]))
            || tokens.windows(3).any(|path| {
                path[1] == "::"
                    && (path[0] == "std" && path[2] == "os"
                        || path[0] == "os" && ["unix", "windows"].contains(&&*path[2]))
            })
    };
    let outside = sources.iter().filter(|(own, _)| !own.starts_with(&module(os)));
    outside.filter(|(_, source)| calls(source)).map(|(own, _)| own.join("::")).collect()
}

#[test]
fn the_command_has_floors_and_no_circle_of_files() {
    assert_eq!(upward_paths(&COMMAND_FLOORS, &command()), [""; 0]);
    assert_eq!(circles(&[], &command()), [""; 0]);
}

#[test]
fn the_command_calls_the_system_only_from_its_os_folder() {
    let mut sources = command();
    assert_eq!(calls_to_the_system("os", &sources), [""; 0]);
    for code in ["use std::os::fd::AsFd;", "use std::{io, os::unix};", "fn f() { libc::getpid(); }"] {
        sources.insert(module("hold::new"), code.into());
        assert_eq!(calls_to_the_system("os", &sources), ["hold::new"]);
    }
}

#[test]
fn the_library_calls_the_system_only_from_its_os_folder() {
    assert_eq!(calls_to_the_system("runtime::os", &library()), [""; 0]);
}

#[test]
fn no_path_points_up_the_floors() {
    assert_eq!(upward_paths(&FLOORS, &library()), [""; 0]);
}

#[test]
fn no_back_end_has_a_circle_of_files() {
    let sources = library();
    let backends: BTreeSet<_> =
        sources.keys().filter(|own| own[0] == "backend").filter_map(|own| own.get(1)).collect();
    assert!(backends.iter().any(|backend| *backend == "memory"), "{backends:?}");
    for backend in backends {
        assert_eq!(circles(&["backend".into(), backend.clone()], &sources), [""; 0]);
    }
}

#[test]
fn a_path_that_points_up_is_found_however_it_is_written() {
    for (code, expected) in [
        ("use crate::queue::sessions;", "queue::sessions"),
        ("use crate::{model::{self as m, name}, api::Client,\n};", "api::Client"),
        ("fn f() { super::super::driver::retry::<u8>(); }", "driver::retry::<"),
        ("fn f(_: crate::Guard) {}", "Guard"),
    ] {
        let sources = Sources::from([(module("store::lease"), format!("/// [crate::Client]\n{code}"))]);
        assert_eq!(upward_paths(&FLOORS, &sources), [format!("store::lease uses {expected}")]);
    }
}

#[test]
fn a_circle_is_found_through_any_number_of_files() {
    let files =
        [("", "use self::a::A;"), ("::a", "use super::{b, c};"), ("::b", "use super::Top;"), ("::c", "")];
    let mut sources =
        Sources::from(files.map(|(file, code)| (module(&format!("backend::x{file}")), code.into())));
    assert_eq!(circles(&module("backend::x"), &sources), ["backend::x", "backend::x::a", "backend::x::b"]);
    sources.insert(module("backend::x::b"), "use super::c::C;".into());
    assert_eq!(circles(&module("backend::x"), &sources), [""; 0]);
}
