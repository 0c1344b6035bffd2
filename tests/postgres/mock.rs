//! A stand-in for a hosted service's proxy. Each client has a server of its own, but is told another process id, and
//! can be answered with errors.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

pub struct HostedProxy {
    pub address: SocketAddr,
    trouble: Arc<Trouble>,
}

#[derive(Default)]
struct Trouble {
    /// The SQLSTATE and the text with which every login and request is answered.
    error: Mutex<Option<(&'static str, &'static str)>>,
    answered: AtomicUsize,
}

impl HostedProxy {
    pub fn start(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), trouble: Arc::default() };
        let trouble = proxy.trouble.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let trouble = trouble.clone();
                std::thread::spawn(move || serve(client, server, &trouble));
            }
        });
        proxy
    }

    pub fn answer_with(&self, error: Option<(&'static str, &'static str)>) {
        *self.trouble.error.lock().unwrap() = error;
    }

    pub fn errors(&self) -> usize {
        self.trouble.answered.load(Ordering::Relaxed)
    }
}

impl Trouble {
    fn next_error(&self) -> Option<Vec<u8>> {
        let (code, text) = (*self.error.lock().unwrap())?;
        self.answered.fetch_add(1, Ordering::Relaxed);
        let fields = format!("SERROR\0C{code}\0M{text}\0\0");
        Some([b"E", &(fields.len() as u32 + 4).to_be_bytes()[..], fields.as_bytes()].concat())
    }
}

/// `head` is the length of what comes before the body. Only a login has no byte for its kind.
fn read_message(from: &mut TcpStream, head: usize) -> io::Result<Vec<u8>> {
    let mut message = vec![0; head];
    from.read_exact(&mut message)?;
    let length = u32::from_be_bytes(message[head - 4..].try_into().unwrap());
    message.resize(head - 4 + length as usize, 0);
    from.read_exact(&mut message[head..])?;
    Ok(message)
}

fn serve(mut client: TcpStream, server: SocketAddr, trouble: &Trouble) -> io::Result<()> {
    let login = read_message(&mut client, 4)?;
    if let Some(error) = trouble.next_error() {
        return client.write_all(&error);
    }
    let mut server = TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    server.write_all(&login)?;
    let replies = (server.try_clone()?, client.try_clone()?);
    std::thread::spawn(move || pass_replies(replies.0, replies.1));
    let _ = pass_requests(&mut client, &mut server, trouble);
    server.shutdown(Shutdown::Both)
}

fn pass_requests(client: &mut TcpStream, server: &mut TcpStream, trouble: &Trouble) -> io::Result<()> {
    const READY: &[u8] = b"Z\0\0\0\x05I";
    let mut request = Vec::new();
    loop {
        let message = read_message(client, 5)?;
        request.extend(&message);
        if b"SQ".contains(&message[0]) {
            match trouble.next_error() {
                Some(error) => client.write_all(&[&error, READY].concat())?,
                None => server.write_all(&request)?,
            }
            request.clear();
        }
    }
}

fn pass_replies(mut server: TcpStream, mut client: TcpStream) -> io::Result<()> {
    while let Ok(mut message) = read_message(&mut server, 5) {
        if message[0] == b'K' {
            message[5] ^= 0x40;
        }
        client.write_all(&message)?;
    }
    client.shutdown(Shutdown::Both)
}
