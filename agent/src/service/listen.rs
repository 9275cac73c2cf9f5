//! The socket: takes connections, learns who made each, and winds down when told to.

use std::{
    error::Error,
    fs::{self, Permissions},
    io,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::Path,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use rprofd_proto::v1::profiler_server::ProfilerServer;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{UnixListener, UnixStream},
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};
use tokio_stream::{StreamExt, wrappers::UnixListenerStream};
use tonic::transport::{Server, server::Connected};

use super::Service;
use crate::trust::Caller;

/// How long clients get to take their last records when the daemon is told to end.
const GRACE: Duration = Duration::from_secs(3);

pub async fn serve(path: &Path, waive_yama: bool, exit_with_stdin: bool) -> Result<(), Box<dyn Error>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listener = bind(path).map_err(|error| format!("cannot listen on {}: {error}", path.display()))?;
    tracing::info!("listening on {}", path.display());
    let connections = UnixListenerStream::new(listener).filter_map(move |stream| {
        let stream = stream.ok()?;
        let caller = Caller::of(&stream, waive_yama)
            .inspect_err(|error| tracing::info!("dropped a connection: {error}"))
            .ok()?;
        Some(Ok::<_, io::Error>(Connection { stream, caller: Arc::new(caller) }))
    });

    let (closed, stdin_closed) = oneshot::channel();
    if exit_with_stdin {
        std::thread::spawn(move || closed.send(io::copy(&mut io::stdin(), &mut io::sink())));
    }
    let (service, (wind_down, winding_down)) = (Service::new(), oneshot::channel::<()>());
    let server = Server::builder().add_service(ProfilerServer::new(service.clone()));
    let server = tokio::spawn(server.serve_with_incoming_shutdown(connections, async { drop(winding_down.await) }));
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        Ok(_) = stdin_closed => {}
    }
    let _ = fs::remove_file(path);
    service.stop_all();
    drop(wind_down);
    let all_released = service.room.acquire_many(super::MAX_REQUESTS as u32);
    let _ = tokio::time::timeout(GRACE, async { drop(tokio::join!(server, all_released)) }).await;
    Ok(())
}

/// Anyone may connect. What they may do is decided for each request.
fn bind(path: &Path) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket());
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}

/// A stream that hands its caller to every request made over it.
struct Connection {
    stream: UnixStream,
    caller: Arc<Caller>,
}

impl Connected for Connection {
    type ConnectInfo = Arc<Caller>;

    fn connect_info(&self) -> Arc<Caller> {
        Arc::clone(&self.caller)
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
