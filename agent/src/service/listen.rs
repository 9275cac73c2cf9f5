//! The sockets: takes connections, learns who made each, and winds down when told to.

use std::{
    error::Error,
    fs::{self, Permissions},
    io,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rprofd_proto::v1::profiler_server::ProfilerServer;
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{service::interceptor::InterceptedService, transport::Server};

use super::{
    Service,
    connection::{Connection, RESPITE, Reception},
    door::guard,
    recordings::Recordings,
    spool::Spool,
    tls,
    work::Workshop,
};
use crate::{
    config::Config,
    trust::{Accounts, Caller},
};

/// When the daemon is told to end: how long recordings get to let their targets go, and clients to take the last records.
const GRACE: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(3));
/// A client is asked this often whether it is still there, and one that stays silent for this long is dropped.
/// A client that is merely stopped, as by Ctrl-Z, is silent too.
const KEEPALIVE: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(60));
/// On one connection. Each may hold 4 MiB before its caller is checked.
const MAX_STREAMS: u32 = 40;

pub struct Options {
    pub socket: PathBuf,
    pub spool: PathBuf,
    pub exit_with_stdin: bool,
    pub config: Config,
}

async fn accept(listener: UnixListener, reception: Arc<Reception>, connections: mpsc::Sender<Connection>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(RESPITE).await;
            continue;
        };
        let caller = Caller::local(&stream, reception.waive_yama, &reception.accounts);
        match caller.and_then(|caller| Connection::new(stream, Some(caller), &reception.accounts)) {
            Ok(connection) => drop(connections.send(connection).await),
            Err(error) => tracing::info!("dropped a connection: {error}"),
        }
    }
}

pub async fn serve(Options { socket, spool, exit_with_stdin, config }: Options) -> Result<(), Box<dyn Error>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let reception = Arc::new(Reception { waive_yama: config.waive_yama, accounts: Accounts::new(&config) });
    let (outbox, connections) = mpsc::channel(1);
    if let Some(tcp) = &config.tcp {
        let listening = tls::listen(tcp, Arc::clone(&reception), outbox.clone()).await;
        listening.map_err(|error| format!("cannot listen on {}: {error}", tcp.listen))?;
    }
    let inherited = listenfd::ListenFd::from_env().take_unix_listener(0)?;
    let is_ours = inherited.is_none();
    let listener = inherited
        .map_or_else(|| bind(&socket), Ok)
        .map_err(|error| format!("cannot listen on {}: {error}", socket.display()))?;
    tracing::info!("listening on {}", listener.local_addr()?.as_pathname().unwrap_or(&socket).display());
    tokio::spawn(accept(
        listener.set_nonblocking(true).and_then(|()| UnixListener::from_std(listener))?,
        reception,
        outbox,
    ));

    let (closed, stdin_closed) = oneshot::channel();
    if exit_with_stdin {
        std::thread::spawn(move || closed.send(io::copy(&mut io::stdin(), &mut io::sink())));
    }
    let recordings = Arc::new(Recordings::new(Spool::new(spool, config.spool)));
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<ProfilerServer<Service>>().await;
    let reflection = || {
        let schemas = [rprofd_proto::DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET];
        schemas.into_iter().fold(tonic_reflection::server::Builder::configure(), |builder, one| {
            builder.register_encoded_file_descriptor_set(one)
        })
    };
    let server = Server::builder()
        .max_concurrent_streams(MAX_STREAMS)
        .http2_keepalive_interval(Some(KEEPALIVE.0))
        .http2_keepalive_timeout(Some(KEEPALIVE.1))
        .add_service(ProfilerServer::new(Service {
            recordings: Arc::clone(&recordings),
            workshop: Arc::new(Workshop::new()),
        }))
        .add_service(InterceptedService::new(health_service, guard("Health")))
        .add_service(InterceptedService::new(reflection().build_v1()?, guard("Reflection")))
        .add_service(InterceptedService::new(reflection().build_v1alpha()?, guard("Reflection")));
    let (connections, (wind_down, winding_down)) =
        (ReceiverStream::new(connections).map(Ok::<_, io::Error>), oneshot::channel::<()>());
    let server = tokio::spawn(server.serve_with_incoming_shutdown(connections, async { drop(winding_down.await) }));
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        Ok(_) = stdin_closed => {}
    }
    if is_ours {
        let _ = fs::remove_file(socket);
    }
    health.set_not_serving::<ProfilerServer<Service>>().await;
    drop(wind_down);
    let release_all = async {
        while !recordings.is_empty() {
            recordings.stop_all();
            sleep(Duration::from_millis(2)).await;
        }
    };
    let _ = (timeout(GRACE.0, release_all).await, timeout(GRACE.1, server).await);
    Ok(())
}

/// Anyone may connect. What they may do is decided for each request.
fn bind(path: &Path) -> io::Result<std::os::unix::net::UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket());
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
        fs::remove_file(path)?;
    }
    let listener = std::os::unix::net::UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}
