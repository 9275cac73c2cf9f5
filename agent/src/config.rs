//! The operator's settings, as read from `rprofd.toml`. The sample in `xtask/dist/rprofd.toml` explains each of them.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Whether users may profile their own processes even where Yama would not let them debug those processes.
    pub waive_yama: bool,
    pub spool: Spool,
    pub quota: Quota,
    pub parser: Parser,
    pub tcp: Option<Tcp>,
}

/// Where the profiles of detached recordings are stored, and how much space they may take.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spool {
    pub path: Option<PathBuf>,
    pub total_mb: u64,
    pub per_user_mb: u64,
}

impl Default for Spool {
    fn default() -> Self {
        Self { path: None, total_mb: 4096, per_user_mb: 1024 }
    }
}

/// What each user except root may have of the daemon at once.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quota {
    pub recordings: usize,
    pub probes: usize,
    pub memory_mb: u64,
    pub requests_per_second: u32,
    pub connections: usize,
}

impl Default for Quota {
    fn default() -> Self {
        Self { recordings: 8, probes: 200_000, memory_mb: 16_384, requests_per_second: 100, connections: 64 }
    }
}

/// The limits of the child process that reads binaries and debug info.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Parser {
    pub seconds: f64,
    pub memory_mb: u64,
    pub reply_mb: u64,
}

impl Default for Parser {
    fn default() -> Self {
        Self { seconds: 60.0, memory_mb: 8192, reply_mb: 512 }
    }
}

/// The TCP listener, which always requires mutual TLS.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tcp {
    pub listen: SocketAddr,
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub client_ca: PathBuf,
    /// The name of the local user for each client certificate, by the certificate's SHA-256 fingerprint.
    pub users: BTreeMap<String, String>,
}

impl Config {
    /// Reads and checks the settings in a TOML file.
    pub fn read(path: &Path) -> Result<Self, String> {
        let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
        let config: Self = toml::from_str(&text).map_err(|error| error.to_string())?;
        let sizes = [
            ("quota.memory_mb", config.quota.memory_mb),
            ("parser.memory_mb", config.parser.memory_mb),
            ("parser.reply_mb", config.parser.reply_mb),
        ];
        if let Some((name, _)) = sizes.into_iter().find(|&(_, megabytes)| megabytes == 0) {
            return Err(format!("{name} must be at least 1, since nothing can be recorded without memory"));
        }
        match config.parser.seconds {
            0.001..=86_400.0 => Ok(config),
            _ => Err("parser.seconds is from 0.001 to 86400".to_owned()),
        }
    }
}
