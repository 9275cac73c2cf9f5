//! The options that say which rprofd to connect to.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "Reaching rprofd")]
pub struct ConnectionOptions {
    /// The socket of rprofd [default: the service's, or else a private daemon is started]
    #[arg(long, env = "RPROFD_SOCKET", global = true, value_name = "PATH")]
    pub socket: Option<PathBuf>,
    /// NAME or NAME:PORT of rprofd on another host, in place of a socket; attach takes several
    #[arg(long, global = true, value_name = "ADDR", value_delimiter = ',')]
    pub host: Vec<String>,
    /// For --host: the folder with your cert.pem and key.pem, and ca.pem for the hosts [default: ~/.config/rprofd]
    #[arg(long, env = "RPROFD_TLS", global = true, value_name = "DIR")]
    pub tls: Option<PathBuf>,
}
