//! Connects to rprofd: to the daemons that the user named, to the system service, or else to a private daemon that is
//! started for this command alone.

use std::{
    env, fs, io,
    os::unix::net::UnixStream,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use rprofd_proto::{DEFAULT_SOCKET, v1::profiler_client::ProfilerClient};
use tokio::process::{Child, Command};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::{arguments::ConnectionOptions, terminal::wrong_usage};

/// How long a remote daemon may take to accept a connection, and a private daemon to start.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_PORT: u16 = 7436;
/// How often a remote daemon is pinged.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);
/// A remote daemon counts as lost if it does not answer a ping within this time.
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(5);
/// The limit on a gRPC reply. The limit is high because a reply can list every function of a large program.
const MAX_REPLY_BYTES: usize = 1 << 30;

pub type Client = ProfilerClient<Channel>;

/// A connection to one rprofd.
pub struct Daemon {
    pub client: Client,
    /// The daemon's address as the user gave it, or `None` for a daemon on this host.
    pub host: Option<String>,
    /// The daemon's process, if this client started it. A private daemon exits when its standard input closes, and so
    /// also when the client is killed.
    private: Option<Child>,
}

impl Daemon {
    /// Connects to each distinct `--host`, or to one local daemon if no host is named.
    pub async fn connect_all(connection: &ConnectionOptions) -> Result<Vec<Self>> {
        if connection.host.is_empty() {
            return Ok(vec![Self::connect_or_start(connection).await?]);
        }
        let mut daemons: Vec<Self> = Vec::new();
        for host in connection.host.iter().map(|host| host.trim().to_lowercase()) {
            if daemons.iter().all(|known| known.host.as_ref() != Some(&host)) {
                let client =
                    connect_tls(&host, connection).await.with_context(|| format!("cannot reach rprofd on {host}"))?;
                daemons.push(Self { client, host: Some(host), private: None });
            }
        }
        Ok(daemons)
    }

    /// Connects to a single daemon that outlives this command. No private daemon is started.
    pub async fn connect_to_service(connection: &ConnectionOptions) -> Result<Self> {
        match (&connection.host[..], &connection.socket) {
            ([], socket) => Ok(Self {
                client: connect_unix(socket.as_deref().unwrap_or(DEFAULT_SOCKET.as_ref())).await?,
                host: None,
                private: None,
            }),
            ([_], _) => Ok(Box::pin(Self::connect_all(connection)).await?.remove(0)),
            _ => Err(wrong_usage("only `attach` takes several hosts, and not with --detach")),
        }
    }

    /// Connects to a daemon on this host, which is where a launched command runs.
    pub async fn connect_local(connection: &ConnectionOptions) -> Result<Self> {
        if !connection.host.is_empty() {
            return Err(wrong_usage(
                "rprofd launches nothing on other hosts; start the job with mpirun or Slurm, and use `attach`",
            ));
        }
        Self::connect_or_start(connection).await
    }

    /// Connects to the named daemon or to the system service. With neither, starts a private daemon, which takes root.
    pub async fn connect_or_start(connection: &ConnectionOptions) -> Result<Self> {
        let has_service =
            || !UnixStream::connect(DEFAULT_SOCKET).is_err_and(|error| error.kind() != io::ErrorKind::PermissionDenied);
        if !connection.host.is_empty() || connection.socket.is_some() || has_service() {
            return Self::connect_to_service(connection).await;
        }
        if !nix::unistd::geteuid().is_root() {
            bail!(
                "no rprofd is listening on {DEFAULT_SOCKET}; start one with `sudo rprofd`, or run this command with sudo"
            );
        }
        let folder = tempfile::Builder::new()
            .prefix("rprofd-")
            .tempdir()
            .context("cannot make a folder for a private daemon")?;
        let socket = folder.path().join("socket");
        let child = start_private_daemon(&socket).await?;
        let client = connect_unix(&socket).await?;
        // The connection stays open without the socket file. Removing the folder now leaves nothing behind, however the
        // client ends.
        folder.close()?;
        Ok(Self { client, host: None, private: Some(child) })
    }

    /// Closes the connection, and waits for a private daemon to exit.
    pub async fn disconnect(self) {
        drop(self.client);
        if let Some(mut child) = self.private {
            let _ = child.wait().await;
        }
    }
}

async fn connect_tls(host: &str, connection: &ConnectionOptions) -> Result<Client> {
    let folder = connection.tls.clone().or_else(|| Some(env::home_dir()?.join(".config/rprofd"))).unwrap_or_default();
    let read = |name: &str| {
        fs::read(folder.join(name))
            .with_context(|| format!("it takes mutual TLS, and {} cannot be read", folder.join(name).display()))
    };
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(read("ca.pem")?))
        .identity(Identity::from_pem(read("cert.pem")?, read("key.pem")?));
    let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let endpoint = Endpoint::from_shared(if has_port {
        format!("https://{host}")
    } else {
        format!("https://{host}:{DEFAULT_PORT}")
    })?;
    let endpoint =
        endpoint.tls_config(tls)?.http2_keep_alive_interval(KEEPALIVE_INTERVAL).keep_alive_timeout(KEEPALIVE_TIMEOUT);
    let channel = tokio::time::timeout(CONNECT_TIMEOUT, endpoint.connect()).await.context("it does not answer")??;
    Ok(ProfilerClient::new(channel).max_decoding_message_size(MAX_REPLY_BYTES))
}

async fn connect_unix(socket: &Path) -> Result<Client> {
    let failure = || format!("cannot reach rprofd on {}", socket.display());
    // A plain connection is tried first, because its error is more readable than the gRPC library's.
    if let Err(error) = UnixStream::connect(socket) {
        let is_denied = error.kind() == io::ErrorKind::PermissionDenied;
        bail!("{}: {error}{}", failure(), if is_denied { "; ask to be added to the group rprof" } else { "" });
    }
    let client = ProfilerClient::connect(format!("unix:{}", socket.display())).await.with_context(failure)?;
    Ok(client.max_decoding_message_size(MAX_REPLY_BYTES))
}

async fn start_private_daemon(socket: &Path) -> Result<Child> {
    let sibling = env::current_exe()?.with_file_name("rprofd");
    let mut command = Command::new(if sibling.exists() { sibling } else { "rprofd".into() });
    command.arg("--socket").arg(socket).arg("--exit-with-stdin").stdin(Stdio::piped()).stdout(Stdio::null());
    command.env("RPROFD_LOG", env::var_os("RPROFD_LOG").unwrap_or("error".into()));
    // In a process group of its own, the daemon gets neither Ctrl-C nor Ctrl-Z from the terminal, so it is never
    // stopped while it has a target paused.
    let mut child =
        command.process_group(0).spawn().context("cannot start rprofd; install it beside rprofctl or on the PATH")?;
    let began = Instant::now();
    while UnixStream::connect(socket).is_err() {
        if child.try_wait()?.is_some() || began.elapsed() > CONNECT_TIMEOUT {
            bail!("the private rprofd did not start");
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    Ok(child)
}
