//! Servers that answer as no test server can be made to.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use fairlock::ErrorKind;

use crate::expect::fails;
use crate::site::{assert_mentions, builder};

const PING: [u8; 4] = 11_i32.to_be_bytes();

/// Gives each connection a new session and answers its pings. At any other request it writes `last` and hangs up.
fn mock(last: &'static [u8]) -> (String, Arc<AtomicI64>) {
    let (listener, connections) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicI64::new(0)));
    let (url, counted) = (format!("zk://{}/r", listener.local_addr().unwrap()), connections.clone());
    let serve = move |mut stream: TcpStream, session: i64| {
        read(&mut stream)?;
        write(&mut stream, &[&[0; 4], &30_000_i32.to_be_bytes(), &session.to_be_bytes(), &[0; 4]])?;
        while let Some(ping) = Some(read(&mut stream)?).filter(|request| request[4..8] == PING) {
            write(&mut stream, &[&ping[..4], &[0; 12]])?;
        }
        stream.write_all(last)?;
        stream.shutdown(std::net::Shutdown::Write)?;
        io::copy(&mut stream, &mut io::sink())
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
    let (url, connections) = mock(&[]);
    let mutex = builder(&url).build().unwrap().mutex("job").unwrap();
    assert_mentions(&fails(ErrorKind::Unreachable, mutex.lock()).await, "ClickHouse Keeper");
    assert!(connections.load(Ordering::Relaxed) <= 20, "{connections:?}");
}

#[tokio::test]
async fn a_reply_of_gigabytes_is_refused_at_the_limit() {
    let client = builder(&mock(&[0x7f, 0, 0, 0]).0).build().unwrap();
    assert_mentions(&fails(ErrorKind::Io, client.queue("job")).await, "64 MiB");
    let lock = client.mutex("job").unwrap().lock().timeout(Duration::from_secs(30));
    assert_mentions(&fails(ErrorKind::Io, lock).await, "64 MiB");
}
