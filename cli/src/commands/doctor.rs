//! `rprofctl doctor`: prints the daemon's checks of what the host supports.

use std::process::ExitCode;

use anyhow::Result;
use rprofd_proto::v1::{DoctorRequest, doctor_response::Check};

use crate::{arguments::ConnectionOptions, daemon::Daemon, terminal};

pub async fn doctor(connection: &ConnectionOptions) -> Result<ExitCode> {
    let mut daemon = Daemon::connect_or_start(connection).await?;
    let checks = daemon.client.doctor(DoctorRequest {}).await?.into_inner().checks;
    daemon.disconnect().await;

    let line = |check: &Check| {
        let outcome = match check {
            Check { passed: true, .. } => "ok",
            Check { required: true, .. } => "FAILED",
            _ => "note",
        };
        format!("{outcome:<7}{:<11}{}\n", check.name, terminal::escape_controls(&check.detail))
    };
    terminal::print(checks.iter().map(line).collect::<String>())?;
    Ok(if checks.iter().all(|check| check.passed || !check.required) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
