//! Finds the processes that a request is about.

use std::path::Path;

use rprofd_proto::v1::{RecordRequest, Selector};
use rprofd_shared::task::MAX_PROCESSES;

use crate::{
    error::{Error, Result},
    process::Process,
    trust::Caller,
};

fn matches(Selector { command, variable }: &Selector, process: &Process) -> bool {
    let names = || {
        let first_word = process.read("cmdline").ok().and_then(|words| words.split('\0').next().map(str::to_owned));
        let program = first_word.and_then(|word| Some(Path::new(&word).file_name()?.to_str()?.to_owned()));
        [program, Process::status_of(process.pid).map(|status| status.name)]
    };
    (command.is_empty() || names().into_iter().flatten().any(|name| name == command.trim()))
        && (variable.is_empty()
            || process.read("environ").is_ok_and(|all| all.split('\0').any(|entry| entry == variable)))
}

pub fn targets(caller: &Caller, request: &RecordRequest) -> Result<Vec<Process>> {
    let too_many = || Error::Invalid(format!("name from 1 to {MAX_PROCESSES} processes"));
    let Some(selector) = &request.selector else {
        let has_valid_count = (1..=MAX_PROCESSES).contains(&request.pids.len());
        return has_valid_count
            .then(|| request.pids.iter().map(|&pid| caller.open_target(pid)).collect())
            .ok_or_else(too_many)?;
    };
    if !request.pids.is_empty()
        || *selector == Selector::default()
        || !(selector.variable.is_empty() || selector.variable.contains('='))
    {
        return Err(Error::Invalid(
            "select by a command, by NAME=VALUE or by both, and give no PID with that".to_owned(),
        ));
    }
    // A process in another network namespace counts as being on another host, such as a container, which
    // may have a daemon and a job of its own.
    let daemon = Process::open(std::process::id())?;
    let network = daemon.namespace("net");
    // A caller in a PID namespace of its own sees nothing outside that.
    let confinement =
        caller.process.as_ref().map(|caller| caller.namespace("pid")).filter(|own| *own != daemon.namespace("pid"));
    // Nothing is read of a process that is out of the caller's reach.
    let is_in_reach = |process: &Process| {
        process.namespace("net") == network
            && confinement.is_none_or(|own| process.namespace("pid") == own)
            && !caller.is_process(process.pid)
            && process.require_user_program().is_ok()
            && caller.authorise(process).is_ok()
    };
    let found: Vec<Process> = Process::all()
        .filter(|process| is_in_reach(process) && matches(selector, process))
        .take(MAX_PROCESSES + 1)
        .collect();
    match found.len() {
        0 => Err(Error::NotFound(format!(
            "no process that you may profile matches `{}`",
            format!("{} {}", selector.command, selector.variable).trim()
        ))),
        1..=MAX_PROCESSES => Ok(found),
        _ => Err(too_many()),
    }
}
