//! A client's connection, over the Unix socket or TLS, with the identity of the client. Each connection counts against
//! its user's quota.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::OwnedSemaphorePermit,
};
use tonic::transport::server::Connected;

use super::admission::Identity;
use crate::trust::{Accounts, Caller};

/// How long a listener waits after it has failed to accept a connection, as when file descriptors have run out.
pub const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// The user id whose quota is shared by all clients with a certificate that is mapped to no user. No real user has this
/// id.
const UNKNOWN_USER_UID: u32 = u32::MAX;

/// What a listener needs to make a [`Caller`] for a new connection.
pub struct AccessPolicy {
    pub waive_yama: bool,
    pub accounts: Accounts,
}

trait Duplex: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

/// A byte stream that attaches the identity of its client to every request made over it.
pub struct Connection {
    stream: Pin<Box<dyn Duplex>>,
    identity: Identity,
    /// Holds the connection's part of its user's quota until the connection closes.
    _quota_permit: OwnedSemaphorePermit,
}

impl Connection {
    /// Wraps a stream, or fails if its user already has too many connections.
    pub fn new(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        caller: Option<Caller>,
        accounts: &Accounts,
    ) -> crate::error::Result<Self> {
        let permit = accounts.of(caller.as_ref().map_or(UNKNOWN_USER_UID, |caller| caller.uid)).connections.take(1)?;
        Ok(Self { stream: Box::pin(stream), identity: caller.map(Arc::new), _quota_permit: permit })
    }
}

impl Connected for Connection {
    type ConnectInfo = Identity;

    fn connect_info(&self) -> Identity {
        self.identity.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_shutdown(context)
    }
}
