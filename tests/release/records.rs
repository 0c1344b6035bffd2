//! The two versions keep one record.

use serde_json::{Value, json};

use super::site::Version::{self, Released, Today};
use super::site::{BOTH_WAYS, Site, assert_extends};

everywhere!(each_learns_how_the_others_job_ended, a_key_that_one_has_done_is_skipped_by_the_other);

/// Runs a recorded job, and gives the outcome that it was told of.
#[track_caller]
pub fn previous(site: &Site, version: Version) -> String {
    site.expect(version, 0, &["run", "-w", "60", "--record", "job", "printenv", "FAIRLOCK_PREVIOUS"])
}

fn holds(site: &Site, version: Version) -> Vec<Value> {
    site.json(version, &["log", "job"])["holds"].as_array().unwrap().clone()
}

fn each_learns_how_the_others_job_ended(site: &Site) {
    for (one, other) in BOTH_WAYS {
        assert_eq!(previous(site, one), "none\n");
        assert_eq!(site.json(other, &["status"])["locks"], json!([]), "a record is no lock");
        assert_eq!(previous(site, other), "ok\n");

        site.expect(one, 3, &["run", "--record", "--label", "naïve \"v42\"", "job", "-c", "exit 3"]);
        assert_eq!(previous(site, other), "failed\n");

        let mut killed = site.join(one, &["--record"]);
        killed.started();
        assert_eq!(holds(site, other)[4]["outcome"], "running");
        killed.kill();
        assert_eq!(previous(site, other), "interrupted\n");

        let released = holds(site, Released);
        let today = holds(site, Today);
        let outcomes = Vec::from_iter(today.iter().map(|hold| hold["outcome"].as_str().unwrap()));
        assert_eq!(outcomes, ["ok", "ok", "failed", "ok", "interrupted", "ok"]);
        assert_eq!(today[2]["label"], "naïve \"v42\"");
        assert_eq!(today[2]["exit_code"], 3);
        assert_eq!(released.len(), today.len());
        for (released, today) in released.iter().zip(&today) {
            assert_extends(released, today);
        }

        site.expect(one, 0, &["log", "job", "--clear"]);
    }
}

fn a_key_that_one_has_done_is_skipped_by_the_other(site: &Site) {
    for (one, other) in BOTH_WAYS {
        let key = format!("first tried by {one:?}");
        let job = ["run", "--once", &key, "job", "echo", "ran"];
        site.expect(one, 1, &["run", "--once", &key, "job", "false"]);
        assert_eq!(site.expect(other, 0, &job), "ran\n");
        assert_eq!(site.expect(one, 0, &job), "");

        let key = format!("under way in {one:?}");
        let mut running = site.join(one, &["--once", &key]);
        running.started();
        // It would not end by itself if it ran.
        let waiting = site.join(other, &["--once", &key]);
        running.finish();
        waiting.exits(0);
    }
}
