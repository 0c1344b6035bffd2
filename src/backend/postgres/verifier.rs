//! Judges a server's certificate as far as `sslmode` asks. rustls does it wherever it can read the certificate.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, DigitallySignedStruct, Error, PeerMisbehaved, RootCertStore, SignatureScheme,
};
use x509_cert::name::Name;

use super::certificate::{Algorithms, Certificate, flaw};
use crate::driver::tls;
use crate::driver::trust::Trust;

/// What is checked of a server's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scrutiny {
    Nothing,
    Signer,
    SignerAndName,
}

#[derive(Debug)]
pub(super) struct Verifier {
    trust: Option<Trust>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(super) fn trusting_all() -> Self {
        Self {
            trust: None,
            checks_name: false,
            algorithms: tls::provider().signature_verification_algorithms,
        }
    }

    /// It checks the signer, whatever the `scrutiny`.
    pub(super) fn new(trust: Trust, scrutiny: Scrutiny) -> Self {
        Self { trust: Some(trust), checks_name: scrutiny == Scrutiny::SignerAndName, ..Self::trusting_all() }
    }
}

/// What a server has shown, and what we trust.
struct Chain<'a> {
    leaf: Certificate<'a>,
    intermediates: Vec<Certificate<'a>>,
    trusted: Vec<Certificate<'a>>,
    /// Whether all of them could be read.
    is_whole: bool,
}

impl<'a> Chain<'a> {
    fn parse(
        leaf: &'a CertificateDer<'_>,
        sent: &'a [CertificateDer<'_>],
        trust: &'a Trust,
    ) -> Result<Self, CertificateError> {
        let intermediates = Vec::from_iter(sent.iter().filter_map(|it| Certificate::parse(it).ok()));
        let trusted =
            Vec::from_iter(trust.certificates().iter().filter_map(|it| Certificate::parse(it).ok()));
        let is_whole = intermediates.len() == sent.len() && trusted.len() == trust.certificates().len();
        Ok(Self { leaf: Certificate::parse(leaf)?, intermediates, trusted, is_whole })
    }

    fn shown(&self) -> impl Iterator<Item = &Certificate<'a>> {
        self.intermediates.iter().chain([&self.leaf])
    }

    /// Those that may be in the chain, by OpenSSL's loose comparison of names.
    fn authorities(&self) -> impl Iterator<Item = &Certificate<'a>> {
        let issuers = Vec::from_iter(self.shown().map(|it| loosely(it.issuer())));
        self.intermediates
            .iter()
            .chain(&self.trusted)
            .filter(move |it| issuers.contains(&loosely(it.subject())))
    }

    /// An authority's constraints are checked only against alternative names of the host's kind, so under any
    /// constraints no other name may count.
    fn names_by_libpqs_rule(&self, host: &ServerName<'_>) -> bool {
        self.is_whole && !self.authorities().any(Certificate::constrains_names) && self.leaf.names(host)
    }

    /// The verdict on a chain in which rustls has `found` a flaw.
    fn reconsider(
        &self,
        found: CertificateError,
        algorithms: Algorithms<'_>,
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let verdict = if self.leaf.is_version_1() {
            self.leaf.check_chain(&self.intermediates, &self.trusted, algorithms, now)
        } else {
            Err(found)
        };
        verdict.map_err(|found| self.own_limit(&found).unwrap_or(found))
    }

    /// The true cause of a refusal, where that is a limit of ours which OpenSSL does not have.
    fn own_limit(&self, found: &CertificateError) -> Option<CertificateError> {
        let is_respelled =
            |authority: &Certificate<'_>| self.shown().all(|it| it.issuer() != authority.subject());
        match found {
            CertificateError::BadSignature if self.authorities().any(Certificate::has_short_rsa_key) => {
                Some(flaw("an authority's RSA key has fewer than 2048 bits"))
            }
            CertificateError::UnknownIssuer if self.authorities().any(is_respelled) => {
                Some(flaw("it spells or encodes its signer's name differently from the signer"))
            }
            CertificateError::UnknownIssuer if !self.is_whole => {
                Some(flaw("its signer is unknown, or among certificates that cannot be read"))
            }
            _ => None,
        }
    }
}

/// rustls takes any trusted certificate for a root. libpq demands an authority that is in force.
fn check_root(
    leaf: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    trust: &Trust,
    algorithms: Algorithms<'_>,
    now: UnixTime,
) -> Result<(), Error> {
    if trust.certificates().contains(leaf) {
        return Ok(());
    }
    let mut fit = RootCertStore::empty();
    let mut unfit = None;
    for root in trust.certificates() {
        match Certificate::parse(root).map(|parsed| parsed.check_signer(now)) {
            Ok(Err(found)) => unfit = Some(found),
            _ => _ = fit.add_parsable_certificates([root.clone()]),
        }
    }
    let Some(found) = unfit else { return Ok(()) };
    let leaf = ParsedCertificate::try_from(leaf)?;
    verify_server_cert_signed_by_trust_anchor(&leaf, &fit, intermediates, now, algorithms)
        .map_err(|_| found.into())
}

fn loosely(name: &Name) -> String {
    name.to_string().to_lowercase().replace([' ', '\\'], "")
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let found = match trust.verify_server_cert(leaf, intermediates, host, ocsp, now) {
            Ok(_) => None,
            Err(Error::InvalidCertificate(found)) => Some(found),
            Err(error) => return Err(error),
        };
        // rustls checks the name last, so all else is then in order.
        let chain = match found {
            Some(found) if !is_about_the_name(&found) => {
                let chain = Chain::parse(leaf, intermediates, trust)?;
                chain.reconsider(found, self.algorithms.all, now)?;
                chain
            }
            _ => {
                check_root(leaf, intermediates, trust, self.algorithms.all, now)?;
                if found.is_none() || !self.checks_name {
                    return Ok(ServerCertVerified::assertion());
                }
                Chain::parse(leaf, intermediates, trust)?
            }
        };
        if self.checks_name && !chain.names_by_libpqs_rule(host) {
            return Err(misnamed(leaf, &chain.leaf, host));
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(leaf).is_ok() {
            return crypto::verify_tls12_signature(message, leaf, signed, &self.algorithms).map_err(unproven);
        }
        let offered = self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        let (_, algorithms) = offered.ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
        let verdict = Certificate::parse(leaf)?.check_signature(algorithms, message, signed.signature());
        verdict.map(|()| HandshakeSignatureValid::assertion()).map_err(|found| unproven(found.into()))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(leaf).is_ok() {
            return crypto::verify_tls13_signature(message, leaf, signed, &self.algorithms).map_err(unproven);
        }
        let key = Certificate::parse(leaf)?.public_key()?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
            .map_err(unproven)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn is_about_the_name(found: &CertificateError) -> bool {
    matches!(found, CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. })
}

/// The error lists the alternative names, or else the common name.
fn misnamed(der: &CertificateDer<'_>, leaf: &Certificate<'_>, host: &ServerName<'_>) -> Error {
    let by_rustls = ParsedCertificate::try_from(der).and_then(|parsed| verify_server_name(&parsed, host));
    let presented =
        match by_rustls {
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                presented, ..
            })) if !presented.is_empty() => presented,
            _ => Vec::from_iter(leaf.common_name().map(|name| format!("CommonName({name:?})"))),
        };
    CertificateError::NotValidForNameContext { expected: host.to_owned(), presented }.into()
}

/// A sound signature by a short key fails as a false one does, and OpenSSL may take it.
fn unproven(error: Error) -> Error {
    match error {
        Error::InvalidCertificate(CertificateError::BadSignature) => {
            flaw("the server's key is RSA of fewer than 2048 bits, or did not sign the handshake").into()
        }
        error => error,
    }
}

/// Whether libpq would refuse a certificate with this flaw too.
pub(super) fn openssl_refuses(found: &CertificateError) -> bool {
    use CertificateError::*;
    matches!(
        found,
        UnknownIssuer
            | BadSignature
            | Expired
            | ExpiredContext { .. }
            | NotValidYet
            | NotValidYetContext { .. }
            | InvalidPurpose
            | InvalidPurposeContext { .. }
    )
}

/// What follows "the certificate of HOST" in a message.
pub(super) fn explain(found: &CertificateError) -> String {
    const REISSUE: &str = "have it issued anew, or encrypt without checking it by sslmode=no-verify";
    match found {
        CertificateError::Other(cause) => format!("is not trusted ({cause}); {REISSUE}"),
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            format!(
                "is not trusted (a signature is of a kind that fairlock cannot check, such as SHA-1); {REISSUE}"
            )
        }
        _ => format!("is not trusted ({found}); {}", tls::remedy(found, "sslrootcert")),
    }
}
