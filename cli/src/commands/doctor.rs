//! `rprofctl doctor`.

use std::process::ExitCode;

use anyhow::Result;
use rprofd_proto::v1::{DoctorRequest, doctor_response::Check};

use crate::{arguments::Place, daemon::Daemon, terminal};

pub async fn doctor(place: &Place) -> Result<ExitCode> {
    let mut daemon = Daemon::reach(place).await?;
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
