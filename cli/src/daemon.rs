//! Reaches rprofd: the one that was named, the service, or else a private one for this command alone.

use std::{
    env,
    os::unix::net::UnixStream,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use rprofd_proto::{DEFAULT_SOCKET, v1::profiler_client::ProfilerClient};
use tokio::process::{Child, Command};
use tonic::transport::Channel;

const START_TIME: Duration = Duration::from_secs(10);
/// The list of a large program's functions is long.
const MAX_REPLY: usize = 1 << 30;

pub struct Daemon {
    pub client: ProfilerClient<Channel>,
    /// A private daemon ends when its standard input closes, so also when we are killed.
    private: Option<Child>,
}

impl Daemon {
    pub async fn reach(socket: Option<&Path>) -> Result<Self> {
        let service =
            Some(Path::new(DEFAULT_SOCKET)).filter(|path| socket.is_none() && UnixStream::connect(path).is_ok());
        if let Some(socket) = socket.or(service) {
            return Ok(Self { client: connect(socket).await?, private: None });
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
        Ok(Self { client, private: Some(child) })
    }

    /// Waits until a private daemon has gone.
    pub async fn leave(self) {
        drop(self.client);
        if let Some(mut child) = self.private {
            let _ = child.wait().await;
        }
    }
}

async fn connect(socket: &Path) -> Result<ProfilerClient<Channel>> {
    let failure = || format!("cannot reach rprofd on {}", socket.display());
    // Connecting plainly first gives a cause that can be read.
    UnixStream::connect(socket).with_context(failure)?;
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
