//! The task behind a [`Wire`]: it moves the bytes, finds out when a member falls silent, and tries the next.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::AsyncWrite;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::calls::{Answer, Code};
use super::jute::{Reader, Writer};
use super::login::{self, Frames, Greeting, PING, Pass, Route};
use super::{CLOSE, Wire};
use crate::runtime::watched::lock;

const NOTIFICATION: i32 = -1;
/// Between rounds of the members. The longest is well under the time that an election leaves a holder.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// How long a server may be silent before we try another. Two such waits must fit in what a holder has left
/// of its lease, less the quarter that it needs to stop.
pub(crate) fn silence_limit(ttl: Duration) -> Duration {
    (ttl / 11).clamp(Duration::from_secs(1), Duration::from_secs(5)).min(ttl * 2 / 5)
}

struct Pump {
    wire: Arc<Wire>,
    /// When a server last said anything.
    heard: Mutex<Instant>,
}

pub(super) async fn run(wire: Arc<Wire>, mut route: Route, mut greeting: Greeting) {
    let (pump, ttl) = (Pump { wire, heard: Mutex::new(Instant::now()) }, greeting.pass.timeout);
    let ending = loop {
        let settled = Instant::now() + FIRST_PAUSE;
        let (why, pass) = pump.serve(greeting).await;
        if why != Code::CONNECTION_LOSS {
            break why;
        }
        tracing::debug!("leaving the ZooKeeper member {}", route.member());
        pump.wire.hang_up(None);
        if Instant::now() < settled {
            sleep_until(settled).await;
        }
        // By then the session has expired, unless the servers are without a leader.
        let deadline = *lock(&pump.heard) + ttl * 7 / 5;
        match timeout_at(deadline, pump.reconnect(&mut route, &Pass { timeout: ttl, ..pass })).await {
            Ok(Ok(next)) => greeting = next,
            Ok(Err(why)) => break why,
            Err(_) => break Code::SESSION_EXPIRED,
        }
    };
    pump.wire.hang_up(Some(ending));
}

impl Pump {
    /// Runs until the connection or the session is over, and says which.
    async fn serve(&self, Greeting { mut pass, mut frames, mut output }: Greeting) -> (Code, Pass) {
        *lock(&self.heard) = Instant::now();
        let limit = silence_limit(pass.timeout);
        let Err(why) = tokio::select! {
            biased;
            failed = self.receive(&mut frames, &mut pass.zxid) => failed,
            failed = self.send(&mut output) => failed,
            failed = self.keep_in_touch(limit) => failed,
        };
        (why, pass)
    }

    async fn receive(&self, frames: &mut Frames, zxid: &mut i64) -> Answer<Infallible> {
        loop {
            let (header, answer) = frames.next_reply(|| *lock(&self.heard) = Instant::now()).await?;
            if header.xid == NOTIFICATION {
                let body = answer.unwrap_or_default();
                let mut body = Reader(&body);
                let mut fields = || Some((body.int()?, body.int()?, body.text()?));
                let (kind, _state, path) = fields().ok_or(Code::CONNECTION_LOSS)?;
                lock(&self.wire.exchange).watches.deliver(kind, &path);
            } else if header.xid != PING.0 {
                *zxid = header.zxid.max(*zxid);
                let is_done = answer.is_ok();
                match self.wire.answer(header.xid, answer) {
                    Some(CLOSE) if is_done => return Err(Code::SESSION_EXPIRED),
                    Some(CLOSE) | None => return Err(Code::CONNECTION_LOSS),
                    Some(_) => {}
                }
            }
        }
    }

    /// All the requests that were made since the last write go in one.
    async fn send(&self, output: &mut (impl AsyncWrite + Unpin)) -> Answer<Infallible> {
        loop {
            let bytes = std::mem::take(&mut lock(&self.wire.exchange).outbox);
            if bytes.is_empty() {
                self.wire.sendable.notified().await;
            } else {
                login::write(output, &bytes).await?;
            }
        }
    }

    /// Pings a server that has been quiet for three eighths of `limit`, and gives it the rest to answer.
    async fn keep_in_touch(&self, limit: Duration) -> Answer<Infallible> {
        let (eighth, heard) = (limit / 8, || *lock(&self.heard));
        'heard: loop {
            let last = heard();
            sleep_until(last + 3 * eighth).await;
            if heard() != last {
                continue;
            }
            Writer::frame(&mut lock(&self.wire.exchange).outbox, |out| _ = out.int(PING.0).int(PING.1));
            self.wire.sendable.notify_one();
            for pause in [3 * eighth, 2 * eighth] {
                sleep(pause).await;
                if heard() != last {
                    continue 'heard;
                }
            }
            return Err(Code::CONNECTION_LOSS);
        }
    }

    /// Tries the members in turn, the one that failed last.
    async fn reconnect(&self, route: &mut Route, pass: &Pass) -> Answer<Greeting> {
        let mut pause = FIRST_PAUSE;
        loop {
            let next_round = Instant::now() + pause;
            for _ in 0..route.members.len() {
                match self.resume(route, pass).await {
                    Err(Code::CONNECTION_LOSS) => {}
                    outcome => return outcome,
                }
            }
            sleep_until(next_round).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn resume(&self, route: &mut Route, pass: &Pass) -> Answer<Greeting> {
        let patience = silence_limit(pass.timeout);
        let mut greeting = route.greet(pass, patience).await?;
        // The new timeout runs already, whatever becomes of the login.
        if greeting.pass.timeout < pass.timeout {
            let shortened = (route.member().to_string(), greeting.pass.timeout);
            self.wire.status.send_modify(|status| status.shortened = Some(shortened));
        }
        route.log_in(&mut greeting, patience).await.map(|()| greeting)
    }
}
