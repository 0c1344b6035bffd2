//! What one version leaves on disk, the other opens.

use super::site::{BOTH_WAYS, Site};

#[test]
#[ignore = "needs the last release"]
fn a_directory_is_opened_with_a_dead_holders_ticket_in_it() {
    for (maker, heir) in BOTH_WAYS {
        let site = Site::local();
        let mut dead = site.join(maker, &["--exclusive"]);
        let (fence, _) = dead.started();
        dead.kill();
        let run =
            |version| site.expect(version, 0, &["run", "-w", "60", "job", "-c", "echo $FAIRLOCK_FENCE"]);
        let fences = [heir, maker, heir].map(|version| run(version).trim().parse::<u64>().unwrap());
        assert!(fence < fences[0] && fences.is_sorted_by(|a, b| a < b), "{fence} {fences:?}");
    }
}

#[test]
#[ignore = "needs the last release"]
fn a_gate_keeps_its_mark() {
    for (maker, heir) in BOTH_WAYS {
        let site = Site::local();
        for (version, fence, code) in [(maker, "7", 0), (heir, "6", 76), (heir, "9", 0), (maker, "8", 76)] {
            site.expect(version, code, &["fence", "gate", fence, "true"]);
        }
    }
}
