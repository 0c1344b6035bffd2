//! A fresh certificate authority, with a server and a client that it has signed.

use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use tempfile::TempDir;

/// PEM files, with keys in PKCS #8. Two sets do not trust each other.
#[derive(Debug)]
pub struct Certificates {
    pub ca: PathBuf,
    pub ca_key: PathBuf,
    /// Valid for 127.0.0.1 and localhost.
    pub server_cert: PathBuf,
    pub server_key: PathBuf,
    /// The server's key and then its certificate, as ZooKeeper's PEM key store wants.
    pub server_bundle: PathBuf,
    /// Its common name is `client`.
    pub client_cert: PathBuf,
    pub client_key: PathBuf,
    _directory: TempDir,
}

impl Certificates {
    pub fn generate() -> Certificates {
        Self::with_server(|issuer| issue(issuer, "server", &["127.0.0.1", "localhost"]))
    }

    /// The server signs its own certificate, for 127.0.0.1 alone. Unless `change` says otherwise it is marked
    /// as an authority, as by `openssl req -x509`.
    pub fn self_signed(change: impl FnOnce(&mut CertificateParams)) -> Certificates {
        let mut server = parameters("server", &["127.0.0.1"]);
        server.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        change(&mut server);
        let key = KeyPair::generate().expect("generate a key");
        Self::with_server(|_| {
            (server.self_signed(&key).expect("sign a certificate").pem(), key.serialize_pem())
        })
    }

    fn with_server(server: impl FnOnce(&Issuer<'_, KeyPair>) -> (String, String)) -> Certificates {
        let directory = super::scratch_dir();
        let write = |name: &str, pem: &str| {
            let path = directory.path().join(name);
            std::fs::write(&path, pem).expect("write a PEM file");
            path
        };

        let mut authority = parameters(&format!("test CA {}", fastrand::u64(..)), &[]);
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate().expect("generate a key");
        let ca = authority.self_signed(&key).expect("sign the CA").pem();
        let ca_key = write("ca.key", &key.serialize_pem());
        let issuer = Issuer::new(authority, key);

        let (server_cert, server_key) = server(&issuer);
        let (client_cert, client_key) = issue(&issuer, "client", &[]);
        Certificates {
            ca: write("ca.pem", &ca),
            ca_key,
            server_cert: write("server.pem", &server_cert),
            server_key: write("server.key", &server_key),
            server_bundle: write("server-bundle.pem", &format!("{server_key}{server_cert}")),
            client_cert: write("client.pem", &client_cert),
            client_key: write("client.key", &client_key),
            _directory: directory,
        }
    }
}

fn parameters(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<String> = hosts.iter().map(ToString::to_string).collect();
    let mut parameters = CertificateParams::new(hosts).expect("valid host names");
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    parameters
}

fn issue(issuer: &Issuer<'_, KeyPair>, common_name: &str, hosts: &[&str]) -> (String, String) {
    let mut parameters = parameters(common_name, hosts);
    // etcd dials itself with its server certificate.
    parameters.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    let key = KeyPair::generate().expect("generate a key");
    (parameters.signed_by(&key, issuer).expect("sign a certificate").pem(), key.serialize_pem())
}
