//! The passwords and certificates for one address, read from wherever libpq would find them.

use std::io::ErrorKind::{NotADirectory, NotFound};
use std::sync::Arc;

use tokio_rustls::TlsConnector;

use super::options::{Member, Server, Tls};
use super::passfile;
use super::verifier::{Scrutiny, Verifier};
use crate::driver::input_file::InputFile;
use crate::driver::tls;
use crate::model::error::{Error, Result};

#[derive(Clone)]
pub(super) struct Login {
    /// For each member, or why there is none. That matters only if the member asks for one.
    pub(super) passwords: Vec<Result<String>>,
    pub(super) tls: Option<TlsConnector>,
}

impl Login {
    pub(super) fn read(server: &Server) -> Result<Self> {
        let uses_tls =
            server.tls.ways.contains(&true) && server.members.iter().any(|it| it.socket().is_none());
        Ok(Self { passwords: passwords(server)?, tls: uses_tls.then(|| connector(&server.tls)).transpose()? })
    }
}

fn passwords(server: &Server) -> Result<Vec<Result<String>>> {
    if let Some(password) = &server.password {
        return Ok(vec![Ok(password.reveal()?); server.members.len()]);
    }
    let text = server.passfile.as_ref().map_or(Ok(String::new()), passfile::read);
    let find = |member: &Member| {
        let host = if member.is_default_socket() { "localhost" } else { &member.name };
        let wanted = [host, &member.endpoint.port.to_string(), &server.database, &server.user];
        passfile::find(text.as_ref().map_err(Error::clone)?, wanted).ok_or_else(|| {
            let line = wanted.join(":");
            Error::invalid(format!(
                "add password_file=FILE to the address, set PGPASSWORD, or give ~/.pgpass or passfile a line for {line}"
            ))
        })
    };
    Ok(server.members.iter().map(find).collect())
}

fn connector(given: &Tls) -> Result<TlsConnector> {
    let verifier = Arc::new(verifier(given)?);
    let mut config = tls::config_with(verifier, identity(given)?.as_ref(), &given.versions)?;
    config.enable_sni = given.sends_name;
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(Arc::new(config).into())
}

/// A file in `~/.postgresql`, if it is there.
fn usual(given: &Tls, name: &str) -> Option<InputFile> {
    given.directory.as_ref().map(|it| it.join(name)).filter(|path| path.exists()).map(InputFile::from)
}

fn verifier(given: &Tls) -> Result<Verifier> {
    let roots = given.roots.clone().or_else(|| usual(given, "root.crt"));
    let roots = roots.filter(|_| !given.uses_system_roots && !given.ignores_roots);
    match (given.scrutiny, &roots) {
        (Scrutiny::Nothing, None) => return Ok(Verifier::trusting_all()),
        (Scrutiny::Signer, None) => return Err(Error::invalid("sslmode=verify-ca needs sslrootcert=FILE")),
        (_, Some(_)) if usual(given, "root.crl").is_some() => {
            return Err(Error::invalid("fairlock cannot check the revocation list ~/.postgresql/root.crl"));
        }
        _ => {}
    }
    Ok(Verifier::new(tls::read_trust(roots.as_ref(), "sslrootcert")?, given.scrutiny))
}

/// As in libpq, a certificate that is not there is done without, and its key is then not looked for.
fn identity(given: &Tls) -> Result<Option<(InputFile, InputFile)>> {
    let is_missing =
        |file: &InputFile| file.read().is_err_and(|it| matches!(it.kind(), NotFound | NotADirectory));
    let cert = given.cert.clone().or_else(|| usual(given, "postgresql.crt"));
    let Some(cert) = cert.filter(|cert| given.shows_cert && !is_missing(cert)) else { return Ok(None) };
    match given.key.clone().or_else(|| usual(given, "postgresql.key")) {
        Some(key) => Ok(Some((cert, key))),
        None => Err(Error::invalid(format!(
            "the client certificate {cert:?} needs sslkey=FILE; if it is the authority to trust, as in Prisma, add \
             sslaccept=strict or name it sslrootcert"
        ))),
    }
}
