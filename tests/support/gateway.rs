//! A service's own proxy in front of one member. Faults are aimed at the member, and leave it running.

use std::fs::File;
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};

use super::{Member, Port, Service, eventually, postgres, servers, spawn_bound};

pub(super) struct Gateway {
    process: Child,
    port: Port,
}

impl Gateway {
    pub fn start(service: Service, member: &Member) -> Gateway {
        let (port, directory) = (Port::reserve(), member.directory());
        let mut command = match service {
            Service::ZooKeeper => panic!("ZooKeeper has no proxy"),
            Service::Postgres => postgres::pooler(member, port.address()),
            Service::Etcd => {
                let mut command = Command::new(servers::program("etcd"));
                command.args(["grpc-proxy", "start", "--data-dir=proxy"]);
                command.arg(format!("--endpoints={}", member.direct_address()));
                command.args(
                    ["listen-addr", "advertise-client-url"]
                        .map(|flag| format!("--{flag}={}", port.address())),
                );
                command
            }
        };
        let log = File::create(directory.join("gateway.log")).expect("make the proxy's log");
        command.current_dir(directory).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        let mut gateway = Gateway { process: spawn_bound(command), port };
        eventually("the proxy to listen", || {
            let log = || std::fs::read_to_string(directory.join("gateway.log"));
            assert!(matches!(gateway.process.try_wait(), Ok(None)), "the proxy ended: {:?}", log());
            TcpStream::connect(gateway.address()).is_ok()
        });
        gateway
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
