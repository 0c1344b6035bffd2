//! What libpq accepts of a server's certificate and rustls does not: version 1, and a host in the common name.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::pki_types::{ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::{CertificateError, OtherError};
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc5912::RSA_ENCRYPTION;
use x509_cert::der::{Decode, Encode, Reader, SliceReader};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName};
use x509_cert::name::Name;
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{TbsCertificate, Version};

use crate::driver::trust::check_dates_and_purpose;

pub(super) type Algorithms<'a> = &'a [&'static dyn SignatureVerificationAlgorithm];

const MAX_INTERMEDIATES: u8 = 6;
/// A key of 2048 bits has a modulus of this many bytes, and more beside it.
const RSA_2048_BYTES: usize = 256;

/// A flaw that rustls has no name for.
pub(super) fn flaw(what: &str) -> CertificateError {
    CertificateError::Other(OtherError(Arc::new(std::io::Error::other(what))))
}

pub(super) struct Certificate<'a> {
    der: &'a [u8],
    parsed: x509_cert::Certificate,
}

impl<'a> Certificate<'a> {
    pub(super) fn parse(der: &'a [u8]) -> Result<Self, CertificateError> {
        let parsed = x509_cert::Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?;
        Ok(Self { der, parsed })
    }

    fn fields(&self) -> &TbsCertificate {
        self.parsed.tbs_certificate()
    }

    pub(super) fn issuer(&self) -> &Name {
        self.fields().issuer()
    }

    pub(super) fn subject(&self) -> &Name {
        self.fields().subject()
    }

    pub(super) fn is_version_1(&self) -> bool {
        self.fields().version() == Version::V1 && self.fields().extensions().is_none()
    }

    pub(super) fn constrains_names(&self) -> bool {
        self.fields().extensions().into_iter().flatten().any(|it| it.extn_id == NameConstraints::OID)
    }

    pub(super) fn has_short_rsa_key(&self) -> bool {
        let key = self.fields().subject_public_key_info();
        key.algorithm.oid == RSA_ENCRYPTION && key.subject_public_key.raw_bytes().len() < RSA_2048_BYTES
    }

    pub(super) fn public_key(&self) -> Result<Vec<u8>, CertificateError> {
        self.fields().subject_public_key_info().to_der().map_err(|_| CertificateError::BadEncoding)
    }

    /// Checks a signature by this certificate's key, with the one of `algorithms` that is for such a key.
    pub(super) fn check_signature(
        &self,
        algorithms: Algorithms<'_>,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), CertificateError> {
        let key = self.fields().subject_public_key_info();
        let kind = contents(&key.algorithm)?;
        let algorithm = algorithms.iter().find(|it| *it.public_key_alg_id() == *kind);
        let algorithm =
            algorithm.ok_or_else(|| flaw("a signature is of a kind that fairlock cannot check"))?;
        let key = key.subject_public_key.as_bytes().ok_or(CertificateError::BadEncoding)?;
        algorithm.verify_signature(key, message, signature).map_err(|_| CertificateError::BadSignature)
    }

    /// Demands that it is itself among the `trusted`, or has a chain to a root there. This is for a certificate
    /// with no extensions, so it looks at none of the leaf's.
    pub(super) fn check_chain(
        &self,
        intermediates: &[Self],
        trusted: &[Self],
        algorithms: Algorithms<'_>,
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        check_dates_and_purpose(&self.parsed, now)?;
        let is_trusted = |certificate: &Self| trusted.iter().any(|it| it.der == certificate.der);
        if is_trusted(self) {
            return Ok(());
        }
        let mut current = self;
        for below in 0..=MAX_INTERMEDIATES {
            // A root counts only if it is trusted.
            let candidates = trusted.iter().chain(intermediates.iter().filter(|it| !it.is_self_issued()));
            current = current.find_issuer(candidates, below, algorithms, now)?;
            if current.is_self_issued() {
                return Ok(());
            }
        }
        Err(flaw("its chain is too long"))
    }

    /// The first that fits is taken, which bounds the work.
    fn find_issuer<'c>(
        &self,
        candidates: impl Iterator<Item = &'c Self>,
        below: u8,
        algorithms: Algorithms<'_>,
        now: UnixTime,
    ) -> Result<&'c Self, CertificateError> {
        let mut worst = CertificateError::UnknownIssuer;
        for candidate in candidates.filter(|it| it.subject() == self.issuer()) {
            match self
                .check_signed_by(candidate, algorithms)
                .and_then(|()| candidate.check_authority(below, now))
            {
                Ok(()) => return Ok(candidate),
                // That a namesake did not sign says less than what is wrong with the one that did.
                Err(CertificateError::BadSignature) if worst != CertificateError::UnknownIssuer => {}
                Err(found) => worst = found,
            }
        }
        Err(worst)
    }

    fn is_self_issued(&self) -> bool {
        self.subject() == self.issuer()
    }

    fn check_signed_by(&self, issuer: &Self, algorithms: Algorithms<'_>) -> Result<(), CertificateError> {
        if self.parsed.signature_algorithm() != self.fields().signature() {
            return Err(CertificateError::BadEncoding);
        }
        let kind = contents(self.parsed.signature_algorithm())?;
        let fitting = Vec::from_iter(algorithms.iter().copied().filter(|it| *it.signature_alg_id() == *kind));
        let signature = self.parsed.signature().as_bytes().ok_or(CertificateError::BadEncoding)?;
        // The bytes as they came, since encoding them again could change them.
        let signed =
            AnyRef::from_der(self.der).and_then(|whole| SliceReader::new(whole.value())?.tlv_bytes());
        issuer.check_signature(&fitting, signed.map_err(|_| CertificateError::BadEncoding)?, signature)
    }

    /// Whether it is in force, and may sign for a server.
    pub(super) fn check_signer(&self, now: UnixTime) -> Result<(), CertificateError> {
        check_dates_and_purpose(&self.parsed, now)?;
        let usage = self.fields().get_extension::<KeyUsage>().map_err(|_| CertificateError::BadEncoding)?;
        let may_sign = usage.map(|(_, usage)| usage.key_cert_sign());
        let is_authority = match self.basic_constraints()? {
            Some(constraints) => constraints.ca && may_sign != Some(false),
            // Old roots do not say that they are authorities. OpenSSL takes these two kinds.
            None => self.is_self_issued() && (self.is_version_1() || may_sign == Some(true)),
        };
        if is_authority { Ok(()) } else { Err(flaw("its signer is not an authority")) }
    }

    fn basic_constraints(&self) -> Result<Option<BasicConstraints>, CertificateError> {
        let found = self.fields().get_extension().map_err(|_| CertificateError::BadEncoding)?;
        Ok(found.map(|(_, constraints)| constraints))
    }

    /// Whether it may stand in a chain, with so many intermediates `below` it.
    fn check_authority(&self, below: u8, now: UnixTime) -> Result<(), CertificateError> {
        self.check_signer(now)?;
        let limit = self.basic_constraints()?.and_then(|constraints| constraints.path_len_constraint);
        if limit.is_some_and(|limit| below > limit) {
            return Err(flaw("its chain is longer than an authority allows"));
        }
        let understood = [BasicConstraints::OID, KeyUsage::OID, ExtendedKeyUsage::OID, SubjectAltName::OID];
        let mut extensions = self.fields().extensions().into_iter().flatten();
        if self.constrains_names() || extensions.any(|it| it.critical && !understood.contains(&it.extn_id)) {
            return Err(flaw("it is of version 1, and an authority has constraints that need version 3"));
        }
        Ok(())
    }

    /// libpq's rule: the common name counts only if no alternative name is of the host's kind.
    pub(super) fn names(&self, host: &ServerName<'_>) -> bool {
        let Ok(alternatives) = self.fields().get_extension::<SubjectAltName>() else { return false };
        let alternatives = alternatives.map(|(_, names)| names.0).unwrap_or_default();
        let host = host.to_str();
        let address = host.parse::<IpAddr>().ok();
        let is_host =
            |name: &str| name.eq_ignore_ascii_case(&host) || address.is_none() && covers(name, &host);
        let mut has_that_kind = false;
        for name in &alternatives {
            match (name, address) {
                (GeneralName::DnsName(name), _) if is_host(name.as_str()) => return true,
                (GeneralName::IpAddress(it), Some(address)) if it.as_bytes() == octets(address) => {
                    return true;
                }
                (GeneralName::DnsName(_), None) | (GeneralName::IpAddress(_), Some(_)) => {
                    has_that_kind = true
                }
                _ => {}
            }
        }
        !has_that_kind && self.common_name().is_some_and(|name| is_host(&name))
    }

    pub(super) fn common_name(&self) -> Option<String> {
        self.subject().common_name().ok().flatten().map(String::from)
    }
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// A star stands for the whole first label.
fn covers(pattern: &str, host: &str) -> bool {
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) => !domain.is_empty() && domain.eq_ignore_ascii_case(rest),
        _ => false,
    }
}

/// An algorithm's identifier as rustls has it, without the enclosing sequence.
fn contents(algorithm: &AlgorithmIdentifierOwned) -> Result<Vec<u8>, CertificateError> {
    let der = algorithm.to_der().map_err(|_| CertificateError::BadEncoding)?;
    Ok(AnyRef::from_der(&der).map_err(|_| CertificateError::BadEncoding)?.value().to_vec())
}
