//! Runs the gRPC server: listens on the sockets, identifies the client of each connection, and shuts down in order on a
//! signal.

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
    Service, admission,
    authority::AuthorityRewriter,
    connection::{ACCEPT_RETRY_DELAY, AccessPolicy, Connection},
    recordings::Recordings,
    spool::Spool,
    tls,
    workers::Workers,
};
use crate::{
    config::Config,
    trust::{Accounts, Caller},
};

/// At shutdown, how long recordings get to release their targets.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(30);
/// At shutdown, how long clients then get to read their last records.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
/// How often a client is pinged to see whether it is still there.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
/// A client that does not answer a ping within this time is disconnected. The timeout is long because a client that is
/// merely stopped, as by Ctrl-Z, does not answer either.
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(60);
/// The most concurrent requests on one connection. Each request may hold 4 MiB before its caller is checked.
const MAX_STREAMS: u32 = 40;

/// How the daemon was told to run.
pub struct Options {
    pub socket: PathBuf,
    pub spool: PathBuf,
    /// Whether the daemon shuts down when its standard input closes.
    pub exit_with_stdin: bool,
    pub config: Config,
}

/// Accepts connections on the Unix socket for ever, and sends each to the server with the identity of its client.
async fn accept(listener: UnixListener, policy: Arc<AccessPolicy>, connections: mpsc::Sender<Connection>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        let caller = Caller::local(&stream, policy.waive_yama, &policy.accounts);
        let (requests, replies) = stream.into_split();
        let stream = tokio::io::join(AuthorityRewriter::new(requests), replies);
        match caller.and_then(|caller| Connection::new(stream, Some(caller), &policy.accounts)) {
            Ok(connection) => _ = connections.send(connection).await,
            Err(error) => tracing::info!("dropped a connection: {error}"),
        }
    }
}

/// Serves requests until SIGTERM or SIGINT, then stops every recording and returns.
pub async fn serve(Options { socket, spool, exit_with_stdin, config }: Options) -> Result<(), Box<dyn Error>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let policy = Arc::new(AccessPolicy { waive_yama: config.waive_yama, accounts: Accounts::new(&config) });
    let (connection_sender, connections) = mpsc::channel(1);
    if let Some(tcp) = &config.tcp {
        let listening = tls::listen(tcp, Arc::clone(&policy), connection_sender.clone()).await;
        listening.map_err(|error| format!("cannot listen on {}: {error}", tcp.listen))?;
    }
    // With socket activation, systemd passes in a socket that it has bound and will remove.
    let inherited = listenfd::ListenFd::from_env().take_unix_listener(0)?;
    let owns_socket = inherited.is_none();
    let listener = inherited
        .map_or_else(|| bind(&socket), Ok)
        .map_err(|error| format!("cannot listen on {}: {error}", socket.display()))?;
    tracing::info!("listening on {}", listener.local_addr()?.as_pathname().unwrap_or(&socket).display());
    tokio::spawn(accept(
        listener.set_nonblocking(true).and_then(|()| UnixListener::from_std(listener))?,
        policy,
        connection_sender,
    ));

    let (closed, stdin_closed) = oneshot::channel();
    if exit_with_stdin {
        std::thread::spawn(move || closed.send(io::copy(&mut io::stdin(), &mut io::sink())));
    }
    let (spool_name, spool) = (spool.display().to_string(), Spool::new(spool, config.spool));
    if let Err(error) = spool.check() {
        tracing::warn!("detached recordings will fail, because the spool {spool_name} cannot be used: {error}");
    }
    let recordings = Arc::new(Recordings::new(spool));
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<ProfilerServer<Service>>().await;
    let reflection = || {
        let schemas = [rprofd_proto::DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET];
        schemas.into_iter().fold(tonic_reflection::server::Builder::configure(), |builder, schema| {
            builder.register_encoded_file_descriptor_set(schema)
        })
    };
    let server = Server::builder()
        .max_concurrent_streams(MAX_STREAMS)
        .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
        .http2_keepalive_timeout(Some(KEEPALIVE_TIMEOUT))
        .add_service(ProfilerServer::new(Service {
            recordings: Arc::clone(&recordings),
            workers: Arc::new(Workers::new()),
        }))
        .add_service(InterceptedService::new(health_service, admission::interceptor("Health")))
        .add_service(InterceptedService::new(reflection().build_v1()?, admission::interceptor("Reflection")))
        .add_service(InterceptedService::new(reflection().build_v1alpha()?, admission::interceptor("Reflection")));
    let connections = ReceiverStream::new(connections).map(Ok::<_, io::Error>);
    // Dropping the sender tells the server to shut down.
    let (shutdown_sender, shutdown) = oneshot::channel::<()>();
    let server = tokio::spawn(server.serve_with_incoming_shutdown(connections, async { _ = shutdown.await }));
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        Ok(_) = stdin_closed => {}
    }
    if owns_socket {
        let _ = fs::remove_file(socket);
    }
    health.set_not_serving::<ProfilerServer<Service>>().await;
    drop(shutdown_sender);
    let release_all = async {
        while recordings.any_running() {
            recordings.stop_all();
            sleep(Duration::from_millis(2)).await;
        }
    };
    let _ = timeout(RELEASE_TIMEOUT, release_all).await;
    let _ = timeout(DRAIN_TIMEOUT, server).await;
    Ok(())
}

/// Binds the Unix socket, in place of a stale one if need be. Anyone may connect, since what a client may do is decided
/// for each request.
fn bind(path: &Path) -> io::Result<std::os::unix::net::UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket());
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
        fs::remove_file(path)?;
    }
    let listener = std::os::unix::net::UnixListener::bind(path)?;
    match fs::set_permissions(path, Permissions::from_mode(0o666)) {
        // A client that has started a private daemon removes the socket as soon as it has connected.
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(listener),
    }
}
