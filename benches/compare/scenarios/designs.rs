//! Three textbook designs beside fairlock, as the queue grows.

use super::throughput::{field, report};
use crate::chart::{self, Panel};
use crate::contest;
use crate::driver::Program;
use crate::report::Report;
use crate::stage::Stage;

const PROGRAMS: [Program; 4] = [Program::Fairlock, Program::ListOnWake, Program::WatchParent, Program::Race];

const PANELS: [Panel; 4] = [
    ("Grants a second", |outcome| outcome.figures.rate()),
    ("Overtakes for each grant (cut off at 0.1)", |outcome| outcome.figures.overtakes.max(0.1)),
    ("Requests for each grant", |outcome| outcome.traffic.unwrap_or_default().requests),
    ("Bytes for each grant", |outcome| outcome.traffic.unwrap_or_default().bytes),
];

pub fn run(stage: &Stage) -> Report {
    // The designs differ by orders of magnitude, which short turns show well enough.
    let time = stage.options.seconds;
    let mut outcomes = Vec::new();
    for &contenders in stage.options.size(&[1, 4, 16, 64, 256][..], &[1, 4, 32]) {
        let field = field(stage, stage.zookeeper(), &PROGRAMS, contenders, contenders);
        outcomes.extend(contest::run(stage, field, time));
    }
    outcomes.sort_by_key(|outcome| PROGRAMS.iter().position(|&program| program == outcome.program));
    for outcome in &mut outcomes {
        outcome.label += &format!(", {}", outcome.contenders);
    }
    let title = "ZooKeeper, a session each; the number of contenders follows the name";
    let mut report = report(stage, title, &outcomes);
    report.chart = Some(chart::lines(PANELS, &PROGRAMS, &outcomes));
    report
}
