//! Certificates that the services' own tools take are taken. A wrong name, date, purpose or signer never is.

use std::fs::{read_to_string, write};
use std::path::Path;
use std::process::Command;

use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, date_time_ymd};

use super::{expect, run, works};
use crate::support::{Certificates, Cluster, Service, scratch_dir, unique_root};

crate::input::on_both_services!(
    a_self_signed_server_is_trusted_by_its_own_certificate_and_name,
    a_trusted_certificate_still_needs_its_dates_and_purpose,
    files_work_as_people_make_them,
);

fn url(cluster: &Cluster, ca: &Path) -> String {
    let scheme = if cluster.service() == Service::Etcd { "etcds" } else { "zks" };
    format!("{scheme}://{}{}?ca={}", cluster.member(0).tls_address(), unique_root(), ca.display())
}

fn a_self_signed_server_is_trusted_by_its_own_certificate_and_name(service: Service) {
    let files = Certificates::self_signed(|_| {});
    let cluster = Cluster::builder(service).tls(&files, None).start();
    let trusting = url(&cluster, &files.server_cert);
    works(&trusting);
    expect(&mut run(&trusting.replace("127.0.0.1", "localhost")), 77, "not valid for name \"localhost\"");
    // The same subject and name, with another key.
    expect(&mut run(&url(&cluster, &Certificates::self_signed(|_| {}).server_cert)), 77, "is not trusted");
}

fn a_trusted_certificate_still_needs_its_dates_and_purpose(service: Service) {
    let refused = |cause: &str, change: fn(&mut CertificateParams)| {
        let files = Certificates::self_signed(change);
        let cluster = Cluster::builder(service).tls(&files, None).start();
        expect(&mut run(&url(&cluster, &files.server_cert)), 77, cause);
    };
    refused("certificate expired", |server| server.not_after = date_time_ymd(2001, 1, 1));
    refused("not valid yet", |server| server.not_before = date_time_ymd(2999, 1, 1));
    refused("server authentication", |server| {
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    });
}

fn files_work_as_people_make_them(service: Service) {
    let (files, others, directory) = (Certificates::generate(), Certificates::generate(), scratch_dir());
    let cluster = Cluster::builder(service).tls(&files, Some(&files.ca)).start();
    let with = |ca: &Path, cert: &Path, key: &Path| {
        format!("{}&cert={}&key={}", url(&cluster, ca), cert.display(), key.display())
    };
    let (cert, key) = (&files.client_cert, &files.client_key);

    // The server's own leaf stands in for its authority, and no other leaf does.
    works(&with(&files.server_cert, cert, key));
    for untrusted in [&others.server_cert, &others.ca, cert] {
        expect(&mut run(&with(untrusted, cert, key)), 77, "is not trusted");
    }

    let plain = directory.path().join("plain.pem");
    let script = r#"openssl req -new -subj /CN=client -key "$1" |
        openssl x509 -req -set_serial 1 -CA "$2" -CAkey "$3" -out "$4""#;
    expect(
        Command::new("sh").args(["-c", script, "sh"]).args([key, &files.ca, &files.ca_key, &plain]),
        0,
        "",
    );
    works(&with(&files.ca, &plain, key));
    for cert in [cert, &plain] {
        expect(&mut run(&with(&files.ca, cert, &others.client_key)), 64, "is for another key");
    }

    let text = |path: &Path| read_to_string(path).unwrap();
    let saved: [fn(String) -> String; 4] = [
        |text| format!("\u{feff}{text}"),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")),
        |text| format!("subject=CN = staging\n  {}", text.replace('\n', " \n  ")),
        |text| text.trim_end().into(),
    ];
    let [bundle, both] = ["bundle.pem", "both.pem"].map(|name| directory.path().join(name));
    for save in saved {
        write(&both, save(text(key)) + &save(text(cert))).unwrap();
        for [first, second] in [[&files.ca, &others.ca], [&others.ca, &files.ca]] {
            write(&bundle, save(text(first)) + &save(text(second))).unwrap();
            works(&with(&bundle, &both, &both));
        }
    }

    let (pipe, stdin) = (Path::new("/dev/fd/0"), std::io::pipe().unwrap());
    std::io::copy(&mut (text(key) + &text(cert)).as_bytes(), &mut { stdin.1 }).unwrap();
    expect(run(&with(&files.ca, pipe, pipe)).stdin(stdin.0), 0, "");
}
