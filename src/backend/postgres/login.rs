//! The passwords and certificates for one address, read from wherever libpq would find them.

use std::sync::Arc;

use tokio_rustls::TlsConnector;

use super::options::{Member, Server, Tls};
use super::passfile;
use crate::driver::address::TlsFiles;
use crate::driver::input_file::InputFile;
use crate::driver::tls;
use crate::driver::trust::Scrutiny;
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
    let usual = |name| given.directory.as_ref().map(|it| it.join(name)).filter(|path| path.exists());
    let or_usual = |file: &Option<InputFile>, name| file.clone().or_else(|| usual(name).map(InputFile::from));
    let ca = or_usual(&given.roots, "root.crt").filter(|_| !given.uses_system_roots);
    let scrutiny = match (given.scrutiny, &ca) {
        (Scrutiny::Nothing, Some(_)) => Scrutiny::Signer,
        (Scrutiny::Signer, None) => return Err(Error::invalid("sslmode=verify-ca needs sslrootcert=FILE")),
        (scrutiny, _) => scrutiny,
    };
    if ca.is_some() && usual("root.crl").is_some() {
        return Err(Error::invalid("fairlock cannot check the revocation list ~/.postgresql/root.crl"));
    }
    let identity = match (or_usual(&given.cert, "postgresql.crt"), or_usual(&given.key, "postgresql.key")) {
        _ if !given.shows_cert => None,
        (Some(cert), Some(key)) => Some((cert, key)),
        (None, _) if given.key.is_none() => None,
        _ => return Err(Error::invalid("sslcert and sslkey go together; give both")),
    };
    let mut config = tls::scrutinizing(&TlsFiles { ca, identity }, scrutiny, "sslrootcert")?;
    (config.enable_sni, config.alpn_protocols) = (given.sends_name, vec![b"postgresql".to_vec()]);
    Ok(Arc::new(config).into())
}
