//! Reaches rprofd: the ones that were named, the service, or else a private one for this command alone.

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

use crate::{arguments::Place, terminal::wrong_usage};

const START_TIME: Duration = Duration::from_secs(10);
const DEFAULT_PORT: u16 = 7436;
/// Another host is asked this often whether it is still there, and is lost if it stays silent for this long.
const KEEPALIVE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(5));
/// The list of a large program's functions is long.
const MAX_REPLY: usize = 1 << 30;

pub type Client = ProfilerClient<Channel>;

pub struct Daemon {
    pub client: Client,
    /// As the user gave it. `None` on this host.
    pub host: Option<String>,
    /// A private daemon ends when its standard input closes, so also when we are killed.
    private: Option<Child>,
}

impl Daemon {
    pub async fn reach_all(place: &Place) -> Result<Vec<Self>> {
        if place.host.is_empty() {
            return Ok(vec![Self::reach(place).await?]);
        }
        let mut all: Vec<Self> = Vec::new();
        for host in place.host.iter().map(|host| host.trim().to_lowercase()) {
            if all.iter().all(|known| known.host.as_ref() != Some(&host)) {
                let client = call(&host, place).await.with_context(|| format!("cannot reach rprofd on {host}"))?;
                all.push(Self { client, host: Some(host), private: None });
            }
        }
        Ok(all)
    }

    /// One that outlives this command.
    pub async fn reach_service(place: &Place) -> Result<Self> {
        match (&place.host[..], &place.socket) {
            ([], socket) => Ok(Self {
                client: connect(socket.as_deref().unwrap_or(DEFAULT_SOCKET.as_ref())).await?,
                host: None,
                private: None,
            }),
            ([_], _) => Ok(Box::pin(Self::reach_all(place)).await?.remove(0)),
            _ => Err(wrong_usage("only `attach` takes several hosts, and not with --detach")),
        }
    }

    /// For a command that is launched, and so is on this host.
    pub async fn reach_local(place: &Place) -> Result<Self> {
        if !place.host.is_empty() {
            return Err(wrong_usage(
                "rprofd launches nothing on other hosts; start the job with mpirun or Slurm, and use `attach`",
            ));
        }
        Self::reach(place).await
    }

    pub async fn reach(place: &Place) -> Result<Self> {
        let has_service =
            || !UnixStream::connect(DEFAULT_SOCKET).is_err_and(|error| error.kind() != io::ErrorKind::PermissionDenied);
        if !place.host.is_empty() || place.socket.is_some() || has_service() {
            return Self::reach_service(place).await;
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
        let child = start(&socket).await?;
        let client = connect(&socket).await?;
        // The connection outlives its name, and this way nothing is left behind however we end.
        folder.close()?;
        Ok(Self { client, host: None, private: Some(child) })
    }

    /// Waits until a private daemon has gone.
    pub async fn leave(self) {
        drop(self.client);
        if let Some(mut child) = self.private {
            let _ = child.wait().await;
        }
    }
}

async fn call(host: &str, place: &Place) -> Result<Client> {
    let folder = place.tls.clone().or_else(|| Some(env::home_dir()?.join(".config/rprofd"))).unwrap_or_default();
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
    let endpoint = endpoint.tls_config(tls)?.http2_keep_alive_interval(KEEPALIVE.0).keep_alive_timeout(KEEPALIVE.1);
    let channel = tokio::time::timeout(START_TIME, endpoint.connect()).await.context("it does not answer")??;
    Ok(ProfilerClient::new(channel).max_decoding_message_size(MAX_REPLY))
}

async fn connect(socket: &Path) -> Result<Client> {
    let failure = || format!("cannot reach rprofd on {}", socket.display());
    // Connecting plainly first gives a cause that can be read.
    if let Err(error) = UnixStream::connect(socket) {
        let is_barred = error.kind() == io::ErrorKind::PermissionDenied;
        bail!("{}: {error}{}", failure(), if is_barred { "; ask to be added to the group rprof" } else { "" });
    }
    let client = ProfilerClient::connect(format!("unix:{}", socket.display())).await.with_context(failure)?;
    Ok(client.max_decoding_message_size(MAX_REPLY))
}

async fn start(socket: &Path) -> Result<Child> {
    let beside = env::current_exe()?.with_file_name("rprofd");
    let mut command = Command::new(if beside.exists() { beside } else { "rprofd".into() });
    command.arg("--socket").arg(socket).arg("--exit-with-stdin").stdin(Stdio::piped()).stdout(Stdio::null());
    command.env("RPROFD_LOG", env::var_os("RPROFD_LOG").unwrap_or("error".into()));
    // In a process group of its own, it hears neither Ctrl-C nor Ctrl-Z, and so never holds a target while stopped.
    let mut child =
        command.process_group(0).spawn().context("cannot start rprofd; install it beside rprofctl or on the PATH")?;
    let began = Instant::now();
    while UnixStream::connect(socket).is_err() {
        if child.try_wait()?.is_some() || began.elapsed() > START_TIME {
            bail!("the private rprofd did not start");
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    Ok(child)
}
