//! The text of the live line. The service is asked only while someone can see the answer.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use fairlock::{Client, TicketInfo};

use super::wait::Wanted;
use crate::duration;
use crate::supervise::Reporter;

const PATIENCE: Duration = Duration::from_secs(2);

pub async fn keep_showing(
    reporter: &Reporter,
    client: &Client,
    wanted: &[Wanted],
    front: i32,
    began: Instant,
) -> Infallible {
    loop {
        reporter.line_wanted().await;
        let standing = tokio::time::timeout(PATIENCE, Box::pin(standing(client, wanted, front))).await;
        let standing = standing.ok().and_then(Result::ok);
        let silence = || (vec![format!("an answer from {}", client.address())], String::new());
        let (mut forms, details) = standing.unwrap_or_else(silence);
        forms[0] = format!("waiting {} for {}", duration::brief(began.elapsed()), forms[0]);
        forms.insert(0, format!("fairlock: {}", forms[0]));
        reporter.show(&forms, &details);
    }
}

/// Where we stand, in ever shorter forms. The last to go are the position and the holder. Then
/// the details, which may be cut short.
async fn standing(client: &Client, wanted: &[Wanted], front: i32) -> fairlock::Result<(Vec<String>, String)> {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let is_ours =
        |ticket: &TicketInfo| ticket.pid() == Some(front.unsigned_abs()) && ticket.host() == Some(&host);
    for Wanted { name, .. } in wanted {
        let queue = client.queue(name).await?;
        let (holders, waiters) = queue.split_at(queue.partition_point(TicketInfo::is_holding));
        if let Some(ahead) = waiters.iter().position(is_ours) {
            let (position, [full, short, details]) = (ordinal(ahead + 1), held_by(holders));
            return Ok((
                vec![
                    format!("{name}: {position} in line{full}"),
                    format!("{name}: {position} in line{short}"),
                    format!("{position} in line{short}"),
                    format!("{position}{short}"),
                ],
                details,
            ));
        }
    }
    Ok((vec![format!("{}: not ready to start", wanted[0].name), "not ready to start".into()], String::new()))
}

fn ordinal(number: usize) -> String {
    let ending = match (number % 10, number % 100) {
        _ if number == 1 => return "next".into(),
        (_, 11..=13) => "th",
        (1, _) => "st",
        (2, _) => "nd",
        (3, _) => "rd",
        _ => "th",
    };
    format!("{number}{ending}")
}

fn held_by(holders: &[TicketInfo]) -> [String; 3] {
    let Some(first) = holders.first() else { return Default::default() };
    let (who, pid) = match (first.user(), first.host(), first.pid()) {
        (Some(user), Some(host), Some(pid)) => (format!("{user}@{host}"), format!(" pid {pid}")),
        _ => ("another client".into(), String::new()),
    };
    let label = first.label().map(|label| format!(" ({label})")).unwrap_or_default();
    let more = if holders.len() > 1 { format!(" and {} more", holders.len() - 1) } else { String::new() };
    [format!(", held by {who}{pid}"), format!(", held by {who}"), label + &more]
}

#[cfg(test)]
mod tests {
    #[test]
    fn positions_are_ordinals() {
        let positions = [1, 2, 3, 4, 11, 21, 112].map(super::ordinal);
        assert_eq!(positions, ["next", "2nd", "3rd", "4th", "11th", "21st", "112th"]);
    }
}
