//! `rprofctl doctor`.

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use rprofd_proto::v1::{DoctorRequest, doctor_response::Check};

use crate::{daemon::Daemon, terminal};

pub async fn doctor(socket: Option<&Path>) -> Result<ExitCode> {
    let mut daemon = Daemon::reach(socket).await?;
    let checks = daemon.client.doctor(DoctorRequest {}).await?.into_inner().checks;
    daemon.leave().await;

    let line = |check: &Check| {
        let outcome = match check {
            Check { passed: true, .. } => "ok",
            Check { required: true, .. } => "FAILED",
            _ => "note",
        };
        format!("{outcome:<7}{:<11}{}\n", check.name, terminal::plain(&check.detail))
    };
    terminal::print(checks.iter().map(line).collect::<String>())?;
    Ok(if checks.iter().all(|check| check.passed || !check.required) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
