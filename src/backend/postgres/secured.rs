//! A socket on which TLS has been agreed or done without, as tokio-postgres takes one.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use x509_cert::Certificate;
use x509_cert::der::asn1::{ContextSpecific, ObjectIdentifier};
use x509_cert::der::oid::db::rfc5912 as oid;
use x509_cert::der::{Decode, SliceReader, TagNumber};
use x509_cert::spki::AlgorithmIdentifierOwned;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Stands in for a handshake. It has the digest that ties a SCRAM login to the server's certificate, if any.
#[derive(Default)]
pub(super) struct Agreed(Option<Vec<u8>>);

impl Agreed {
    /// RFC 5929 takes the hash of the certificate's signature, and SHA-256 in place of MD5 and SHA-1.
    pub(super) fn with(certificate: &[u8]) -> Self {
        Self(signature_hash(certificate).and_then(|hash| match hash {
            oid::MD_5_WITH_RSA_ENCRYPTION
            | oid::SHA_1_WITH_RSA_ENCRYPTION
            | oid::ID_SHA_1
            | oid::SHA_256_WITH_RSA_ENCRYPTION
            | oid::ECDSA_WITH_SHA_256
            | oid::ID_SHA_256 => Some(Sha256::digest(certificate).to_vec()),
            oid::SHA_224_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_224 | oid::ID_SHA_224 => {
                Some(Sha224::digest(certificate).to_vec())
            }
            oid::SHA_384_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_384 | oid::ID_SHA_384 => {
                Some(Sha384::digest(certificate).to_vec())
            }
            oid::SHA_512_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_512 | oid::ID_SHA_512 => {
                Some(Sha512::digest(certificate).to_vec())
            }
            _ => None,
        }))
    }

    pub(super) fn can_bind(&self) -> bool {
        self.0.is_some()
    }
}

/// What names the hash of a certificate's signature: its algorithm, or for RSA-PSS the first of its parameters.
fn signature_hash(certificate: &[u8]) -> Option<ObjectIdentifier> {
    let certificate = Certificate::from_der(certificate).ok()?;
    let algorithm = certificate.signature_algorithm();
    if algorithm.oid != oid::ID_RSASSA_PSS {
        return Some(algorithm.oid);
    }
    let mut parameters = SliceReader::new(algorithm.parameters.as_ref()?.value()).ok()?;
    let hash =
        ContextSpecific::<AlgorithmIdentifierOwned>::decode_explicit(&mut parameters, TagNumber(0)).ok()?;
    Some(hash.map_or(oid::ID_SHA_1, |hash| hash.value.oid))
}

impl<S: Socket> TlsConnect<S> for Agreed {
    type Stream = Secured<S>;
    type Error = Infallible;
    type Future = Ready<Result<Secured<S>, Infallible>>;

    fn connect(self, socket: S) -> Self::Future {
        ready(Ok(Secured(socket, self)))
    }
}

pub(super) struct Secured<S>(S, Agreed);

impl<S: Socket> TlsStream for Secured<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.1.0.clone().map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

impl<S: Socket> AsyncRead for Secured<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, into)
    }
}

impl<S: Socket> AsyncWrite for Secured<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
