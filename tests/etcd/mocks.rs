//! Members that answer as no test server can be made to.

use std::net::SocketAddr;

use fairlock::ErrorKind;

use super::*;

/// A gRPC server that gives every request these headers and this body.
fn mock(headers: &'static [(&str, &str)], body: &'static [u8]) -> SocketAddr {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let answer = move |socket| async move {
        let mut connection = h2::server::handshake(socket).await?;
        let mut open = Vec::new();
        while let Some((request, mut reply)) = connection.accept().await.transpose()? {
            let start = http::Response::builder().header("content-type", "application/grpc");
            let head = headers.iter().fold(start, |head, &(name, value)| head.header(name, value));
            let mut stream = reply.send_response(head.body(()).unwrap(), body.is_empty())?;
            if !body.is_empty() {
                stream.send_data(body.into(), false)?;
            }
            open.push((request, stream));
        }
        Ok::<_, h2::Error>(())
    };
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap().block_on(async {
            listener.set_nonblocking(true).unwrap();
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(answer(socket));
            }
        });
    });
    address
}

#[test]
#[ignore = "needs etcd"]
fn a_learner_among_the_hosts_is_skipped() {
    let learner =
        mock(&[("grpc-status", "9"), ("grpc-message", "etcdserver: rpc not supported for learner")], &[]);
    let proxy = shared().member(0).proxy();
    let client = connect(&Service::Etcd.url([learner, proxy.address()], &support::unique_root()));
    let guard = hold(&client, "a");
    proxy.cut();
    guard.release().unwrap();
}

#[test]
fn a_reply_of_gigabytes_is_refused_at_the_limit() {
    let url = Service::Etcd.url([mock(&[], &[0, 0xf0, 0, 0, 0])], "/r");
    let error = try_connect(fairlock::Client::builder(&url).connect_timeout(LIMIT)).unwrap_err();
    assert!(error.kind() == ErrorKind::Io && error.to_string().contains("64 MiB"), "{error:?}");
}
