//! Whether to believe a server's certificate: an authority that we trust has signed it, or it is itself among
//! the trusted certificates. Either way its dates, its purpose and the host's name must be right.
//! Only a PostgreSQL address can ask for less.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::Certificate;
use x509_cert::der::oid::db::rfc5280::ID_KP_SERVER_AUTH;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::ExtendedKeyUsage;

/// What is checked of a server's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scrutiny {
    Nothing,
    Signer,
    SignerAndName,
}

#[derive(Debug)]
pub(super) struct Trust {
    trusted: Vec<CertificateDer<'static>>,
    /// None with [`Scrutiny::Nothing`].
    chains: Option<Arc<WebPkiServerVerifier>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    /// `None` if none of the certificates can be used.
    pub(super) fn new(
        trusted: Vec<CertificateDer<'static>>,
        scrutiny: Scrutiny,
        provider: Arc<CryptoProvider>,
    ) -> Option<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let algorithms = provider.signature_verification_algorithms;
        let chains = match scrutiny {
            Scrutiny::Nothing => None,
            _ => Some(WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().ok()?),
        };
        Some(Self { trusted, chains, checks_name: scrutiny == Scrutiny::SignerAndName, algorithms })
    }
}

/// What a chain's check would demand of its leaf, but for a signer and for not being an authority.
fn check_dates_and_purpose(leaf: &CertificateDer<'_>, time: UnixTime) -> Result<(), CertificateError> {
    let leaf = Certificate::from_der(leaf).map_err(|_| CertificateError::BadEncoding)?;
    let validity = leaf.tbs_certificate().validity();
    let [not_before, not_after] =
        [validity.not_before, validity.not_after].map(|at| UnixTime::since_unix_epoch(at.to_unix_duration()));
    if time < not_before {
        return Err(CertificateError::NotValidYetContext { time, not_before });
    }
    if time > not_after {
        return Err(CertificateError::ExpiredContext { time, not_after });
    }
    match leaf.tbs_certificate().get_extension::<ExtendedKeyUsage>() {
        Ok(None) => Ok(()),
        Ok(Some((_, purposes))) if purposes.0.contains(&ID_KP_SERVER_AUTH) => Ok(()),
        _ => Err(CertificateError::InvalidPurpose),
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verdict = match &self.chains {
            None => Ok(()),
            Some(_) if self.trusted.contains(leaf) => {
                check_dates_and_purpose(leaf, now)?;
                verify_server_name(&ParsedCertificate::try_from(leaf)?, name)
            }
            Some(chains) => chains.verify_server_cert(leaf, intermediates, name, ocsp, now).map(drop),
        };
        match verdict {
            // The name is checked last, so all else is in order.
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            verdict => verdict.map(|()| ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.chains.is_some() {
            return crypto::verify_tls13_signature(message, leaf, signed, &self.algorithms);
        }
        // rustls cannot parse a certificate of version 1, and only its key matters here.
        let key = Certificate::from_der(leaf)
            .and_then(|it| it.tbs_certificate().subject_public_key_info().to_der());
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
