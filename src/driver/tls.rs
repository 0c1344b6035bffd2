//! The certificates of an address, read and checked before any connection is made.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::driver::address::TlsFiles;
use crate::model::error::{Error, ErrorKind, Result};

pub(crate) fn client_config(files: &TlsFiles) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    if roots.add_parsable_certificates(trusted(files)?).0 == 0 {
        return Err(Error::invalid("no certificate authority to trust was found; name one with ?ca=FILE"));
    }
    let builder =
        ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::new(ErrorKind::Io, format!("cannot set up TLS: {error}")))?
            .with_root_certificates(roots);
    let Some((cert, key)) = &files.identity else { return Ok(builder.with_no_client_auth()) };
    // The parser's own error may quote the file, which is a secret.
    let secret = PrivateKeyDer::from_pem_slice(&read(key)?)
        .map_err(|_| Error::invalid(format!("{key:?} holds no unencrypted PEM private key")))?;
    builder
        .with_client_auth_cert(certificates(cert)?, secret)
        .map_err(|error| Error::invalid(format!("cannot use the key {key:?} with {cert:?}: {error}")))
}

/// The given authority, or else the system's roots.
fn trusted(files: &TlsFiles) -> Result<Vec<CertificateDer<'static>>> {
    files.ca.as_deref().map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(Error::invalid(format!("{path:?} holds no PEM certificate"))),
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Error::invalid(format!("cannot read {path:?}: {error}")))
}

/// The error for a failed handshake that trying again will not mend, if `error` is one.
pub(crate) fn refusal(address: &str, error: &rustls::Error) -> Option<Error> {
    let message = match error {
        rustls::Error::InvalidCertificate(_) => format!(
            "the certificate of {address} is not trusted ({error}); check the host name, and name the \
             authority with ?ca=FILE"
        ),
        rustls::Error::AlertReceived(_) => {
            format!("{address} refused our TLS handshake ({error}); check ?cert=FILE&key=FILE")
        }
        rustls::Error::InvalidMessage(_) => {
            format!("{address} does not speak TLS ({error}); check the port, or drop the scheme's final s")
        }
        _ => return None,
    };
    Some(Error::new(ErrorKind::Denied, message))
}
