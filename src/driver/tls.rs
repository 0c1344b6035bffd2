//! The certificates of an address, read and checked before any connection is made.

use std::fmt::Display;
use std::sync::Arc;

use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, SupportedProtocolVersion};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use super::address::TlsFiles;
use super::input_file::InputFile;
use super::trust::Trust;
use crate::model::error::{Error, ErrorKind, Result};

/// Reads the files anew, so that rotated ones take effect at the next connection.
pub(crate) fn client_config(files: &TlsFiles) -> Result<ClientConfig> {
    let trust = read_trust(files.ca.as_ref(), "ca")?;
    config_with(Arc::new(trust), files.identity.as_ref(), rustls::DEFAULT_VERSIONS)
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// With no file it trusts the system's roots. `option` is how an address names the file.
pub(crate) fn read_trust(ca: Option<&InputFile>, option: &str) -> Result<Trust> {
    let trusted = match ca {
        Some(file) => certificates(file)?,
        None => systems_roots()?,
    };
    Trust::new(trusted, provider()).ok_or_else(|| match ca {
        Some(file) => Error::invalid(format!("{file:?} holds no certificate that can be used")),
        None => Error::invalid(format!(
            "no certificate authority to trust was found; name one with ?{option}=FILE"
        )),
    })
}

#[cfg(not(all(portable, unix)))]
fn systems_roots() -> Result<Vec<CertificateDer<'static>>> {
    Ok(rustls_native_certs::load_native_certs().certs)
}

/// To read the keychain, the library would need Apple's SDK to link.
#[cfg(all(portable, unix))]
fn systems_roots() -> Result<Vec<CertificateDer<'static>>> {
    certificates(&std::env::var_os("SSL_CERT_FILE").unwrap_or("/etc/ssl/cert.pem".into()).into())
}

/// `own` is the client's certificate and key.
pub(crate) fn config_with(
    verifier: Arc<dyn ServerCertVerifier>,
    own: Option<&(InputFile, InputFile)>,
    versions: &[&'static SupportedProtocolVersion],
) -> Result<ClientConfig> {
    let provider = provider();
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(versions)
        .map_err(|error| Error::new(ErrorKind::Io, format!("cannot set up TLS: {error}")))?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let Some((cert, key)) = own else { return Ok(builder.with_no_client_auth()) };
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity(cert, key, &provider)?))))
}

/// Judging our certificate is the server's business. rustls would refuse one of version 1, which is what
/// `openssl x509 -req` makes when it is given no extensions.
fn identity(cert: &InputFile, key: &InputFile, provider: &CryptoProvider) -> Result<CertifiedKey> {
    let unusable =
        |why: &dyn Display| Error::invalid(format!("cannot use the key {key:?} with {cert:?}: {why}"));
    // The parser's own error may quote the file, which is a secret.
    let secret = PrivateKeyDer::from_pem_slice(pem(key)?.as_bytes())
        .map_err(|_| Error::invalid(format!("{key:?} holds no unencrypted PEM private key; {FORM}")))?;
    let signer = provider.key_provider.load_private_key(secret).map_err(|error| unusable(&error))?;
    let chain = certificates(cert)?;
    let leaf = Certificate::from_der(&chain[0]);
    let certified = leaf.and_then(|leaf| leaf.tbs_certificate().subject_public_key_info().to_der());
    if let (Some(public), Ok(certified)) = (signer.public_key(), certified)
        && *public != *certified
    {
        return Err(unusable(&"the first certificate there is for another key"));
    }
    Ok(CertifiedKey::new(chain, signer))
}

const FORM: &str = "PEM is text in ASCII or UTF-8, between -----BEGIN and -----END lines";

/// At least one.
fn certificates(file: &InputFile) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem(file)?.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        Ok(_) => Err(Error::invalid(format!("{file:?} holds no PEM certificate; {FORM}"))),
        Err(_) => Err(Error::invalid(format!("{file:?} holds a PEM section that is damaged or cut short"))),
    }
}

/// The parser skips a section whose first line has anything else on it, such as indentation or a byte order
/// mark. In a bundle that was put together from several files, those can stand anywhere.
fn pem(file: &InputFile) -> Result<String> {
    let bytes = file.read().map_err(|error| Error::invalid(format!("cannot read {file:?}: {error}")))?;
    let text = String::from_utf8_lossy(&bytes).replace("-----BEGIN ", "\n-----BEGIN ");
    Ok(text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect())
}

/// The error for a failed handshake that trying again will not mend, if `error` is one.
pub(crate) fn refusal(address: &str, error: &rustls::Error) -> Option<Error> {
    let message = match error {
        rustls::Error::InvalidCertificate(flaw) => {
            format!("the certificate of {address} is not trusted ({flaw}); {}", remedy(flaw, "ca"))
        }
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

/// What to do about a flaw in a server's certificate. `option` is how an address names the trusted file.
pub(crate) fn remedy(flaw: &CertificateError, option: &str) -> String {
    use CertificateError::*;
    match flaw {
        NotValidForName | NotValidForNameContext { .. } => {
            "write the host as one of the names that the certificate has".into()
        }
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            "renew it, or check this machine's clock".into()
        }
        InvalidPurpose | InvalidPurposeContext { .. } => "it must be issued for server authentication".into(),
        _ => format!("?{option}=FILE must hold the authority that signed it, or the certificate itself"),
    }
}
