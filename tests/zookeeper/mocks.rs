//! Servers that answer as no test server can be made to.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use fairlock::ErrorKind;

use super::site::{assert_mentions, builder};
use crate::expect::{fails, ok};

const MULTI: [u8; 4] = 14_i32.to_be_bytes();
const EXISTS: [u8; 4] = 3_i32.to_be_bytes();
const PING: [u8; 4] = 11_i32.to_be_bytes();

/// Gives each connection the session that it asks for, or with `forgets` a new one, and answers its pings. Other
/// requests go to `answer`, until that fails.
fn mock(forgets: bool, answer: fn(&mut TcpStream, &[u8]) -> io::Result<()>) -> (String, Arc<AtomicI64>) {
    let (listener, connections) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicI64::new(0)));
    let (url, counted) = (format!("zk://{}/r", listener.local_addr().unwrap()), connections.clone());
    let serve = move |mut stream: TcpStream, number: i64| {
        let (greeting, session) = (read(&mut stream)?, if forgets { number } else { 1 });
        write(&mut stream, &[&[0; 4], &greeting[12..16], &session.to_be_bytes(), &[0; 4]])?;
        loop {
            let request = read(&mut stream)?;
            if request[4..8] == PING {
                write(&mut stream, &[&request[..4], &[0; 12]])?;
            } else if answer(&mut stream, &request).is_err() {
                stream.shutdown(std::net::Shutdown::Write)?;
                return io::copy(&mut stream, &mut io::sink());
            }
        }
    };
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let session = 1 + counted.fetch_add(1, Ordering::Relaxed);
            std::thread::spawn(move || serve(stream, session));
        }
    });
    (url, connections)
}

fn read(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut frame).map(|()| frame)
}

fn write(stream: &mut TcpStream, parts: &[&[u8]]) -> io::Result<()> {
    let frame = parts.concat();
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat())
}

#[tokio::test]
async fn a_server_that_hangs_up_on_every_create_is_named_and_not_hammered() {
    let (url, connections) = mock(true, |_, _| Err(io::ErrorKind::Unsupported.into()));
    let mutex = builder(&url).build().unwrap().mutex("job").unwrap();
    assert_mentions(&fails(ErrorKind::Unreachable, mutex.lock()).await, "ClickHouse Keeper");
    assert!(connections.load(Ordering::Relaxed) <= 20, "{connections:?}");
}

#[tokio::test]
async fn a_reply_of_gigabytes_is_refused_at_the_limit() {
    let client = builder(&mock(true, |stream, _| stream.write_all(&[0x7f, 0, 0, 0])).0).build().unwrap();
    assert_mentions(&fails(ErrorKind::Io, client.queue("job")).await, "64 MiB");
    let lock = client.mutex("job").unwrap().lock().timeout(Duration::from_secs(30));
    assert_mentions(&fails(ErrorKind::Io, lock).await, "64 MiB");
}

#[tokio::test]
async fn writes_that_are_slower_than_a_heartbeat_may_be_are_still_answered() {
    let (url, _) = mock(false, |stream, request| {
        let (code, body): (i32, &[u8]) = match request[4..8].try_into().unwrap() {
            MULTI => {
                std::thread::sleep(Duration::from_millis(1300));
                (0, &[0; 9])
            }
            EXISTS => (0, &[0; 68]),
            _ => (-101, &[]),
        };
        write(stream, &[&request[..4], &[0; 8], &code.to_be_bytes(), body])
    });
    assert_eq!(ok(builder(&url).ttl(Duration::from_secs(2)).build().unwrap().queue("job")).await, []);
}
