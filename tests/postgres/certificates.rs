//! Servers' certificates as people make them with `openssl`, judged by fairlock and by psql.

use std::cell::Cell;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, ServerConnection};

use super::psql::Outcome::{Both, Neither, Refused};
use super::psql::{Bench, Outcome, VERSION};
use super::site::{expect, run};
use crate::support::scratch_dir;

const TLS: Outcome = Both("app@app tls");
const PLAIN: Outcome = Both("app@app plain");

/// `root NAME [COMMON_NAME]` is an authority. `sign NAME COMMON_NAME SIGNER [EXTENSIONS [X509 OPTIONS]]`, and `selfsign`
/// with no signer, are of version 1 if they have no extensions. Each makes `NAME.pem`, and `NAME.key` unless it is there.
const TOOLS: &str = r#"
    set -e
    key() { [ -e $1.key ] || openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:${2:-P-256} -out $1.key; }
    rsa() { openssl genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:$2 -out $1.key; }
    root() { key $1; openssl req -x509 -key $1.key -subj "/CN=${2:-$1}" -out $1.pem; }
    sign() {
        key $1; printf "$4" > extensions
        openssl req -new -key $1.key -subj "/CN=$2" |
            openssl x509 -req -set_serial 1 -CA $3.pem -CAkey $3.key ${4:+-extfile extensions} $5 -out $1.pem
    }
    selfsign() {
        key $1; printf "$3" > extensions
        openssl req -new -key $1.key -subj "/CN=$2" |
            openssl x509 -req -signkey $1.key ${3:+-extfile extensions} $4 -out $1.pem
    }
    authority='basicConstraints=critical,CA:true'
"#;

fn make(directory: &Path, script: &str) {
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!("{TOOLS}{script}")).current_dir(directory);
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
}

struct Workshop {
    bench: Bench,
    served: Cell<u32>,
}

impl Workshop {
    /// It has an authority, `ca.pem`.
    fn start() -> Self {
        let workshop = Self { bench: Bench::start(), served: Cell::new(0) };
        workshop.make("root ca");
        workshop
    }

    fn make(&self, script: &str) {
        make(self.bench.home(), script);
    }

    /// Has the server show these certificates, with the key of the first.
    fn serve(&self, chain: &[&str]) {
        let read = |file: String| fs::read_to_string(self.bench.home().join(file)).unwrap();
        let server = self.bench.server();
        // The setting's new value shows that the files have been read.
        let file = format!("chain{}.pem", self.served.replace(self.served.get() + 1));
        let path = server.directory().join(file);
        fs::write(&path, String::from_iter(chain.iter().map(|name| read(format!("{name}.pem"))))).unwrap();
        fs::write(server.directory().join("key.pem"), read(format!("{}.key", chain[0]))).unwrap();
        server.set("ssl_cert_file", path.to_str().unwrap());
    }

    #[track_caller]
    fn check(&self, options: &str, outcome: Outcome<'_>) {
        self.bench.check(&format!("user=app hostaddr=127.0.0.1 host=db.test {options}"), outcome);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_certificate_of_version_1_is_judged_as_by_psql() {
    let shop = Workshop::start();
    shop.make("sign plain db.test ca; root other; root namesake ca");
    shop.serve(&["plain"]);
    for version in ["TLSv1.2", "TLSv1.3"] {
        shop.check(&format!("ssl_max_protocol_version={version}"), TLS);
        for mode in ["prefer", "require", "verify-ca", "verify-full"] {
            shop.check(&format!("ssl_max_protocol_version={version} sslmode={mode} sslrootcert=ca.pem"), TLS);
        }
    }
    shop.check("sslmode=verify-ca sslrootcert=other.pem", Neither("UnknownIssuer"));
    shop.check("sslmode=verify-ca sslrootcert=namesake.pem", Neither("BadSignature"));
    shop.check("sslrootcert=other.pem", PLAIN);
    shop.check("sslmode=verify-ca sslrootcert=ca.pem host=other.test", TLS);
    shop.check("sslmode=verify-full sslrootcert=ca.pem host=other.test", Neither("db.test"));

    shop.make(
        r#"sign middle middle ca "$authority,pathlen:0"; sign deep db.test middle
        sign lower lower middle "$authority"; sign too_deep db.test lower
        sign no_ca no_ca ca basicConstraints=CA:false; sign by_no_ca db.test no_ca
        sign bare bare ca; sign by_bare db.test bare
        sign no_use no_use ca "$authority\nkeyUsage=digitalSignature"; sign by_no_use db.test no_use
        sign for_clients for_clients ca "$authority\nextendedKeyUsage=clientAuth"; sign by_clients db.test for_clients
        sign odd odd ca "$authority\n1.2.3.4=critical,ASN1:NULL"; sign by_odd db.test odd
        sign bound bound ca "$authority\nnameConstraints=permitted;DNS:other.test"; sign by_bound db.test bound
        sign old db.test ca '' '-days -1'
        sign old_ca old_ca ca "$authority" '-days -1'; sign by_old db.test old_ca
        sign by_other db.test other"#,
    );
    for (chain, outcome) in [
        (&["deep", "middle"][..], TLS),
        (&["deep"], Neither("UnknownIssuer")),
        (&["by_other", "other"], Neither("UnknownIssuer")),
        (&["too_deep", "lower", "middle"], Neither("longer than")),
        (&["by_no_ca", "no_ca"], Neither("not an authority")),
        (&["by_bare", "bare"], Neither("not an authority")),
        (&["by_no_use", "no_use"], Neither("not an authority")),
        (&["by_clients", "for_clients"], Neither("server authentication")),
        (&["by_odd", "odd"], Neither("constraints")),
        (&["by_bound", "bound"], Neither("constraints")),
        (&["old"], Neither("expired")),
        (&["by_old", "old_ca"], Neither("expired")),
    ] {
        shop.serve(chain);
        shop.check("sslmode=verify-full sslrootcert=ca.pem", outcome);
    }

    shop.make("selfsign own db.test");
    shop.serve(&["own"]);
    shop.check("sslmode=verify-full sslrootcert=own.pem", TLS);
    shop.check("sslmode=verify-full sslrootcert=ca.pem", Neither("UnknownIssuer"));
}

#[test]
fn a_server_must_have_the_key_of_its_certificate_of_version_1() {
    let home = scratch_dir();
    make(home.path(), "root ca; sign plain 127.0.0.1 ca; key other");
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let chain = vec![CertificateDer::from_pem_file(home.path().join("plain.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(home.path().join("other.key")).unwrap();
    let mismatched = CertifiedKey::new(chain, provider.key_provider.load_private_key(key).unwrap());
    let mismatched = Arc::new(SingleCertAndKey::from(mismatched));
    for version in rustls::ALL_VERSIONS {
        let config = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[version]);
        let config = config.unwrap().with_no_client_auth().with_cert_resolver(mismatched.clone());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!(
            "postgres://app@{}?sslmode=verify-full&sslrootcert=ca.pem",
            listener.local_addr().unwrap()
        );
        let server = std::thread::spawn(move || {
            let (mut socket, _) = listener.accept().unwrap();
            socket.read_exact(&mut [0; 8]).unwrap();
            socket.write_all(b"S").unwrap();
            ServerConnection::new(config.into()).unwrap().complete_io(&mut socket)
        });
        expect(run(&url).current_dir(&home), 77, "did not sign the handshake");
        server.join().unwrap().expect_err("the handshake should not end");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_root_must_be_an_authority_that_is_in_force() {
    let shop = Workshop::start();
    shop.make(
        r#"selfsign old old "$authority" '-days -1'; selfsign no_ca no_ca basicConstraints=CA:false
        selfsign bare bare; cat old.pem no_ca.pem bare.pem ca.pem > all.pem"#,
    );
    for (root, outcome) in
        [("old", Neither("expired")), ("no_ca", Neither("not an authority")), ("bare", TLS), ("ca", TLS)]
    {
        for extension in ["", "subjectAltName=DNS:db.test"] {
            shop.make(&format!("sign server db.test {root} '{extension}'"));
            shop.serve(&["server"]);
            let roots = if matches!(outcome, Neither(_)) { root } else { "all" };
            shop.check(&format!("sslmode=verify-full sslrootcert={roots}.pem"), outcome);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_common_name_counts_without_an_alternative_name_of_the_hosts_kind() {
    let shop = Workshop::start();
    let misnamed = Neither("not valid for");
    // An older psql compares no addresses.
    let misnumbered = if *VERSION < 15 { Refused("not valid for") } else { misnamed };
    for (common_name, extension, host, outcome) in [
        ("DB.test", "basicConstraints=CA:false", "db.test", TLS),
        ("db.test", "subjectAltName=IP:127.0.0.1", "db.test", TLS),
        ("db.test", "subjectAltName=DNS:other.test", "db.test", misnamed),
        ("127.0.0.1", "subjectAltName=IP:127.0.0.2", "127.0.0.1", misnumbered),
        ("other", "subjectAltName=DNS:127.0.0.1", "127.0.0.1", TLS),
        ("127.0.0.1", "", "127.0.0.1", TLS),
        ("*.db.test", "", "a.db.test", TLS),
        ("*.db.test", "", "a.b.db.test", misnamed),
        ("*.db.test", "", "db.test", misnamed),
    ] {
        shop.make(&format!("sign server '{common_name}' ca '{extension}'"));
        shop.serve(&["server"]);
        shop.check(&format!("sslmode=verify-full sslrootcert=ca.pem host={host}"), outcome);
    }
    shop.make(
        r#"root own db.test
        sign bound bound ca "$authority\nnameConstraints=permitted;DNS:other.test"
        sign by_bound db.test bound basicConstraints=CA:false"#,
    );
    shop.serve(&["own"]);
    shop.check("sslmode=verify-full sslrootcert=own.pem", TLS);
    shop.serve(&["by_bound", "bound"]);
    shop.check("sslmode=verify-full sslrootcert=ca.pem", misnamed);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_only_openssl_can_do_is_refused_with_the_cause_and_never_in_plain_text() {
    let shop = Workshop::start();
    shop.make(
        r#"key wide P-521; sign wide db.test ca
        sign marked db.test ca "$authority"
        cp ca.key respelled.key; root respelled CA; sign by_respelled db.test respelled
        rsa rsa 2048; root rsa; sign pss db.test rsa '' '-sha384 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest'
        cp rsa.key by_rsa.key; sign by_rsa db.test rsa
        rsa short 1024; root short; sign by_short db.test short
        openssl genpkey -algorithm ED25519 -out edwards.key; root edwards"#,
    );
    shop.serve(&["wide"]);
    shop.check("sslrootcert=ca.pem", TLS);
    shop.check("ssl_max_protocol_version=TLSv1.2", Refused("P-521"));
    shop.serve(&["marked"]);
    shop.check("sslrootcert=ca.pem", Refused("CaUsedAsEndEntity"));
    shop.serve(&["by_respelled"]);
    shop.check("sslrootcert=ca.pem", Refused("signer's name"));
    shop.serve(&["by_short"]);
    shop.check("sslrootcert=short.pem", Refused("2048"));
    shop.serve(&["by_rsa"]);
    shop.check("sslrootcert=rsa.pem ssl_max_protocol_version=TLSv1.2", TLS);

    let ann = r"user=ann dbname=app password='sesame?=+ \'' channel_binding=require";
    shop.serve(&["pss"]);
    shop.check(&format!("{ann} sslmode=verify-full sslrootcert=rsa.pem"), Both("ann@app tls"));
    shop.serve(&["edwards"]);
    shop.check(ann, Refused("no hash"));

    // The server only repeats the count, so the hashes need not be true.
    let hash = format!("{}=", "A".repeat(43));
    shop.bench
        .server()
        .sql(&format!("ALTER ROLE ann PASSWORD 'SCRAM-SHA-256$600000:c2FsdA==${hash}:{hash}'"));
    shop.check("user=ann dbname=app password=sesame", Refused("scram_iterations"));
}
