//! PostgreSQL: fairlock beside advisory locks and serial commits, at three lengths of queue in one contest.

use std::collections::VecDeque;

use super::throughput::report;
use crate::chart;
use crate::contest::{self, Contestant};
use crate::driver::Program::{AdvisoryLock, Fairlock, PostgresCommits, Released};
use crate::report::Bound::{AtLeast, Exactly};
use crate::report::Report;
use crate::stage::{Lock, Site, Stage, TTL, new_postgres};
use crate::support::{Cluster, unique_root};

pub fn run(stage: &Stage) -> Report {
    // A notification stirs the server process of every listener, so those who listen have a server of their own.
    let start = |count| (count, new_postgres());
    let servers = [1, 16, 64].map(start);
    let releases_servers = [1, 16].map(start);
    let lock = |cluster| stage.lock(Site::Server(cluster));
    let cluster = &servers[0].1;
    let mut field = vec![Contestant::new(PostgresCommits, lock(cluster), 1, 1)];
    for (program, servers) in
        [(Fairlock, &servers[..]), (Released, &releases_servers), (AdvisoryLock, &servers)]
    {
        for &(count, ref cluster) in servers {
            let label = format!("{}, {count} contending", program.label());
            field.push(Contestant::new(program, lock(cluster), count, count).labelled(label));
        }
    }
    let outcomes = contest::run(stage, field, stage.options.seconds);
    let rate = |program, contenders| {
        let outcome = outcomes.iter().find(|it| (it.program, it.contenders) == (program, contenders));
        outcome.map(|outcome| outcome.figures.rate())
    };
    let ratio = |ours, other: Option<f64>| Some(rate(Fairlock, ours)? / other?);
    let title = "PostgreSQL, a session for each contender";
    let mut report = report(stage, title, &outcomes);
    report.chart = Some(chart::rates(title, &outcomes));
    report.target(
        "grants alone, against serial commits",
        AtLeast(0.4),
        "x",
        ratio(1, rate(PostgresCommits, 1)),
    );
    report.target(
        "grants with 16, against serial commits",
        AtLeast(0.5),
        "x",
        ratio(16, rate(PostgresCommits, 1)),
    );
    report.target("grants alone, against the last release", AtLeast(1.4), "x", ratio(1, rate(Released, 1)));
    report.target(
        "grants with 16, against the last release",
        AtLeast(1.4),
        "x",
        ratio(16, rate(Released, 16)),
    );
    report.target("grants with 64, against those with 16", AtLeast(0.8), "x", ratio(64, rate(Fairlock, 16)));
    let woken = stage.runtime.block_on(woken_for_each_release(cluster)).expect("pass a lock round");
    report.target("waiters woken for each release, of 64", Exactly(1.0), "", Some(woken));
    report
}

/// The server keeps no count of notifications, so this goes through a proxy that does.
async fn woken_for_each_release(cluster: &Cluster) -> fairlock::Result<f64> {
    const RELEASES: u32 = 640;
    let proxy = cluster.member(0).proxy();
    let url = proxy.url(&unique_root());
    let mutex = || fairlock::Client::builder(&url).ttl(TTL).build()?.mutex(Lock::NAME);
    let mut queue = VecDeque::new();
    for _ in 0..=64 {
        let mutex = mutex()?;
        queue.push_back((mutex.enqueue().await?, mutex));
    }
    let (first, mut holder) = queue.pop_front().expect("a ticket");
    let (mut guard, before) = (first.await?, proxy.counters().notifications);
    for _ in 0..RELEASES {
        let (ticket, next) = queue.pop_front().expect("a ticket");
        guard.release().await?;
        guard = ticket.await?;
        queue.push_back((holder.enqueue().await?, holder));
        holder = next;
    }
    Ok((proxy.counters().notifications - before) as f64 / f64::from(RELEASES))
}
