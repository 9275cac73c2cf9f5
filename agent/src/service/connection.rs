//! A connection of either kind, with who has made it and its place in their quota.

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

use super::door::Identity;
use crate::trust::{Accounts, Caller};

/// After a connection could not be accepted, as for lack of descriptors.
pub const RESPITE: Duration = Duration::from_millis(100);
/// All whose certificates stand for no user share the quota of this id, which no user has.
const STRANGERS: u32 = u32::MAX;

pub struct Reception {
    pub waive_yama: bool,
    pub accounts: Accounts,
}

trait Duplex: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

/// A stream that hands its caller to every request made over it.
pub struct Connection {
    stream: Pin<Box<dyn Duplex>>,
    identity: Identity,
    _seat: OwnedSemaphorePermit,
}

impl Connection {
    pub fn new(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        caller: Option<Caller>,
        accounts: &Accounts,
    ) -> crate::error::Result<Self> {
        let seat = accounts.of(caller.as_ref().map_or(STRANGERS, |caller| caller.uid)).connections.take(1)?;
        Ok(Self { stream: Box::pin(stream), identity: caller.map(Arc::new), _seat: seat })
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
