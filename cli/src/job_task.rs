//! The profile of one task of a parallel job. Under `srun rprofctl run` or `mpirun rprofctl run`, every task has the
//! same arguments and often the same folder, so each must choose a name of its own.

use std::{
    env,
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use crate::{
    arguments::{DEFAULT_PROFILE, Output},
    terminal,
};

/// The variables in which launchers put a task's rank and, where they tell it, the number of tasks. The most specific
/// come first, since `mpirun` may itself run under Slurm.
const LAUNCHERS: [(&str, Option<&str>); 6] = [
    ("OMPI_COMM_WORLD_RANK", Some("OMPI_COMM_WORLD_SIZE")),
    ("MV2_COMM_WORLD_RANK", Some("MV2_COMM_WORLD_SIZE")),
    ("PMI_RANK", Some("PMI_SIZE")),
    // A batch script has a `SLURM_PROCID` too, but is no step.
    ("SLURM_PROCID", Some("SLURM_STEP_NUM_TASKS")),
    ("PMIX_RANK", None),
    ("PALS_RANKID", None),
];
/// Stands for the rank in the path of a profile.
const RANK_PLACEHOLDER: &str = "%r";

/// This process as one of several tasks of a job.
#[derive(Debug, PartialEq)]
struct JobTask {
    rank: u32,
    /// The id of the Slurm job, and then that of its step, as far as there are such.
    job_ids: Vec<u32>,
}

impl JobTask {
    /// Returns `None` unless a launcher has started this process beside others.
    fn of_this_process() -> Option<Self> {
        Self::from_variables(|name| env::var(name).ok()?.trim().parse().ok())
    }

    fn from_variables(number: impl Fn(&str) -> Option<u32>) -> Option<Self> {
        let rank_and_size =
            |(rank, size): (&str, Option<&str>)| Some((number(rank)?, size.map_or(Some(u32::MAX), &number)?));
        let (rank, _) = LAUNCHERS.into_iter().find_map(rank_and_size).filter(|&(_, size)| size > 1)?;
        // The first task of `srun --pty` is a user's shell.
        if rank == 0 && number("SLURM_PTY_PORT").is_some() && number("OMPI_COMM_WORLD_RANK").is_none() {
            return None;
        }
        // The daemons of `mpirun` run as a step on the other nodes, so only tasks of Slurm's own agree on the step.
        let is_in_step = LAUNCHERS[..2].iter().all(|(rank, _)| number(rank).is_none());
        let step = number("SLURM_STEP_ID").filter(|_| is_in_step);
        Some(Self { rank, job_ids: number("SLURM_JOB_ID").into_iter().chain(step).collect() })
    }

    /// The pattern for the profiles of all tasks, given the user's `path`. The pattern has [`RANK_PLACEHOLDER`] in it,
    /// unless `path` is already this task's own or is a device. `is_default` says that the user has given no path.
    fn pattern(&self, path: &Path, is_default: bool) -> PathBuf {
        let text = path.to_string_lossy();
        let is_special = path.metadata().is_ok_and(|file| !file.is_file());
        if text.contains(RANK_PLACEHOLDER) || is_special || ends_with_rank(&text, self.rank) {
            return path.to_owned();
        }
        let mut name = path.file_stem().unwrap_or_default().to_owned();
        self.job_ids.iter().filter(|_| is_default).for_each(|id| name.push(format!(".{id}")));
        name.push(format!(".{RANK_PLACEHOLDER}"));
        path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
    }
}

/// Gives the profile a path of its own if this process is one task of a job. The first task says how to merge them all.
pub fn name_profile_by_rank(output: &mut Output) {
    let task = JobTask::of_this_process();
    let is_default = output.path.as_os_str() == DEFAULT_PROFILE;
    let pattern = task.as_ref().map_or(output.path.clone(), |task| task.pattern(&output.path, is_default));
    let rank = task.as_ref().map_or(0, |task| task.rank);
    output.path = expand(&pattern, &rank.to_string());
    output.is_one_of_many = task.is_some() && output.path != pattern;
    if output.is_one_of_many && rank == 0 {
        let all = expand(&pattern, "*");
        terminal::print_diagnostic(format_args!(
            "each task writes a profile; `rprofctl report {}` merges them",
            all.display()
        ));
    }
}

/// Whether the last number in `path` is `rank`, as a script would put it there: alone, or after the word "rank".
fn ends_with_rank(path: &str, rank: u32) -> bool {
    let last_number =
        path.rsplit(|letter: char| !letter.is_alphanumeric()).find(|word| word.contains(char::is_numeric));
    last_number.is_some_and(|word| word.trim_start_matches("rank").parse() == Ok(rank))
}

/// `pattern` with `rank` in place of each [`RANK_PLACEHOLDER`].
fn expand(pattern: &Path, rank: &str) -> PathBuf {
    let (mut rest, mut path) = (pattern.as_os_str().as_bytes(), Vec::new());
    while let Some((&first, tail)) = rest.split_first() {
        let after_placeholder = rest.strip_prefix(RANK_PLACEHOLDER.as_bytes());
        path.extend(if after_placeholder.is_some() { rank.as_bytes() } else { std::slice::from_ref(&first) });
        rest = after_placeholder.unwrap_or(tail);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(variables: &str) -> Option<JobTask> {
        let value = |name: &str| variables.split(' ').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
        JobTask::from_variables(|name| value(name)?.parse().ok())
    }

    #[test]
    fn only_one_of_several_tasks_gets_a_name_of_its_own() {
        let name = |variables| Some(task(variables)?.pattern("profile.rprof".as_ref(), true).display().to_string());
        let step = "SLURM_JOB_ID=7 SLURM_STEP_ID=2 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4";
        assert_eq!(name(step).unwrap(), "profile.7.2.%r.rprof");
        let mpirun_in_job = format!("{step} OMPI_COMM_WORLD_RANK=9 OMPI_COMM_WORLD_SIZE=16");
        assert_eq!(
            (name(&mpirun_in_job).unwrap().as_str(), task(&mpirun_in_job).unwrap().rank),
            ("profile.7.%r.rprof", 9)
        );
        assert_eq!(name("PMIX_RANK=0").unwrap(), "profile.%r.rprof");
        for alone in
            ["", "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4", "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0"]
        {
            assert_eq!(task(alone), None, "{alone}");
        }
    }

    #[test]
    fn a_given_path_gets_the_rank_unless_it_has_it() {
        let task = task("PMI_RANK=3 PMI_SIZE=8 SLURM_JOB_ID=7").unwrap();
        let paths = [
            ("out/a.rprof", "out/a.3.rprof"),
            ("a", "a.3"),
            ("%r/a-%r", "3/a-3"),
            ("a.3.rprof", "a.3.rprof"),
            ("rank003/a.rprof", "rank003/a.rprof"),
            ("run3.rprof", "run3.3.rprof"),
            ("3/a.4.rprof", "3/a.4.3.rprof"),
            ("/dev/null", "/dev/null"),
        ];
        for (given, expected) in paths {
            assert_eq!(expand(&task.pattern(given.as_ref(), false), "3"), Path::new(expected));
        }
    }
}
