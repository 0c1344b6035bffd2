//! Sends the frames of a request in one write.
//!
//! The HTTP/2 layer flushes a request's headers, its body and its end one by one, and each write would wake
//! the server. So a flush first gives the other tasks a turn, for as long as that brings more bytes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// More than this is worth a write of its own.
const ENOUGH: usize = 16 * 1024;

pub(super) struct Gather<S> {
    socket: S,
    unsent: Vec<u8>,
    has_grown: bool,
}

impl<S: AsyncWrite + Unpin> Gather<S> {
    pub(super) fn new(socket: S) -> Self {
        Self { socket, unsent: Vec::new(), has_grown: false }
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(context, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent => drop(self.unsent.drain(..sent)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Gather<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.unsent.len() >= ENOUGH {
            ready!(self.poll_send(context))?;
        }
        self.unsent.extend_from_slice(bytes);
        self.has_grown = true;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if std::mem::take(&mut self.has_grown) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Gather<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, into)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn what_is_written_during_a_flush_goes_with_it_and_a_full_socket_loses_nothing() {
        let (near, mut far) = tokio::io::duplex(64);
        let (mut gather, mut received) = (Gather::new(near), Vec::new());
        gather.write_all(b"head").await.unwrap();
        assert!(gather.flush().now_or_never().is_none() && far.read_u8().now_or_never().is_none());
        let body: Vec<_> = (0..3 * ENOUGH).map(|index| index as u8).collect();
        let send = async {
            for part in body.chunks(1000) {
                gather.write_all(part).await?;
            }
            gather.shutdown().await
        };
        tokio::try_join!(send, far.read_to_end(&mut received)).unwrap();
        assert_eq!(received, [b"head", &body[..]].concat());
    }
}
