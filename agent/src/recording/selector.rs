//! Finds the processes that a request is about.

use std::path::Path;

use rprofd_proto::v1::{RecordRequest, Selector};
use rprofd_shared::task::MAX_PROCESSES;

use crate::{
    cgroup::CgroupName,
    error::{Error, Result},
    process::Process,
    trust::Caller,
};

fn matches(Selector { command, variable, .. }: &Selector, process: &Process) -> bool {
    let names = || {
        let first_word = process.read("cmdline").ok().and_then(|words| words.split('\0').next().map(str::to_owned));
        let program = first_word.and_then(|word| Some(Path::new(&word).file_name()?.to_str()?.to_owned()));
        [program, Process::status_of(process.pid).map(|status| status.name)]
    };
    (command.is_empty() || names().into_iter().flatten().any(|name| name == command.trim()))
        && (variable.is_empty()
            || process.read("environ").is_ok_and(|all| all.split('\0').any(|entry| entry == variable)))
}

/// The cgroup that a request selects, if it selects by a cgroup, a unit or a container.
pub fn cgroup_name(request: &RecordRequest) -> Result<Option<CgroupName>> {
    let Some(Selector { command, variable, cgroup, unit, container }) = &request.selector else { return Ok(None) };
    let is_alone = command.is_empty() && variable.is_empty() && request.pids.is_empty() && !request.launching;
    match [cgroup, unit, container].map(|field| !field.is_empty()) {
        [false, false, false] => Ok(None),
        [true, false, false] if is_alone => CgroupName::path(cgroup).map(Some),
        [false, true, false] if is_alone => Ok(Some(CgroupName::unit(unit))),
        [false, false, true] if is_alone => CgroupName::container(container).map(Some),
        _ => Err(Error::Invalid("select by one cgroup, unit or container, and by nothing else".to_owned())),
    }
}

/// The PID namespace of a caller that is in one of its own, and so sees nothing outside that. The inner `None` is for a
/// namespace that cannot be read.
pub fn confinement(caller: &Caller) -> Result<Option<Option<u64>>> {
    let of_daemon = Process::open(std::process::id())?.namespace("pid");
    Ok(caller.process.as_ref().map(|caller| caller.namespace("pid")).filter(|own| *own != of_daemon))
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
    let (network, confinement) = (Process::open(std::process::id())?.namespace("net"), confinement(caller)?);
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
