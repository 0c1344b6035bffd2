//! Every recipe of docs/recipes.md, as it is written there. The scripts that they name note that they ran.

use super::rig::Rig;
use crate::support::{Cluster, Service, servers};

/// The page's sections, each with its heading as the first line.
fn sections() -> impl Iterator<Item = &'static str> {
    include_str!("../../docs/recipes.md").split("\n## ")
}

pub fn blocks_under<const N: usize>(heading: &str) -> [String; N] {
    Vec::from_iter(sections().filter(|section| section.starts_with(heading)).flat_map(blocks))
        .try_into()
        .unwrap()
}

/// Those that stand alone.
fn recipes() -> Vec<String> {
    let is_scenario =
        |section: &str| crate::run::scenarios::HEADINGS.iter().any(|heading| section.starts_with(heading));
    sections().filter(|section| !is_scenario(section)).flat_map(blocks).collect()
}

fn blocks(section: &str) -> Vec<String> {
    let blocks = section.split("```").skip(1).step_by(2);
    let script = |block: &str| match block.split_once('\n').unwrap() {
        ("sh", text) => text.to_owned(),
        // A line of a crontab.
        (_, line) => line.split_once("/usr/local/bin/").unwrap().1.replace("/opt/", "./"),
    };
    blocks.map(script).collect()
}

fn check(recipe: &str, variables: &str) {
    let rig = Rig::local();
    let words = recipe.split([' ', '\n', '\'']);
    let scripts = Vec::from_iter(
        words.filter(|word| word.starts_with("./") && (word.ends_with(".sh") || !word[2..].contains('.'))),
    );
    scripts.iter().for_each(|name| rig.script(name, &format!("#!/bin/sh\necho {name} >> ran\n")));
    rig.script("recipe.sh", &format!("{recipe}\necho done >> ran\n"));
    for start in ["bash -e recipe.sh", "sh -e recipe.sh", "./recipe.sh"] {
        rig.shell(&format!(": > ran; export VERSION=v42 {variables}; {start}")).exits(0);
        let ran = rig.read("ran");
        assert!(scripts.iter().all(|name| ran.contains(name)), "{recipe}: {ran}");
        assert_eq!(ran.matches("done").count(), usize::from(!recipe.contains("&& exec")), "{recipe}");
    }
}

#[test]
fn every_local_recipe_runs() {
    let local = Vec::from_iter(recipes().into_iter().filter(|recipe| !recipe.contains("$ENDPOINT")));
    assert!(local.len() > 10);
    local.iter().for_each(|recipe| check(recipe, ""));
}

#[test]
#[cfg(feature = "etcd")]
#[ignore = "needs etcd"]
fn the_recipe_for_etcd_runs() {
    let recipe = recipes().into_iter().find(|recipe| recipe.contains("$ENDPOINT")).unwrap();
    let endpoint = Cluster::shared(Service::Etcd).endpoints();
    check(&recipe, &format!("ENDPOINT={endpoint} PATH=$(dirname {}):$PATH", servers::program("etcdctl")));
}
