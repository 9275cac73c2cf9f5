//! Fetches debug files from the servers in `DEBUGINFOD_URLS`. elfutils' `debuginfod-find` does the transfer, so its
//! cache, timeouts and proxy settings are those of gdb. The daemon only reads the cache, as one more debug folder.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsStr,
    fs::File,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Once,
};

use procfs::process::{MMPermissions, Process};
use rprofd_code::{Module, Source, build_id_text, system_code::is_system_library};
use rprofd_proto::v1::RecordRequest;

use super::DebugFolders;
use crate::{target_files, terminal::print_diagnostic};

const CLIENT: &str = "debuginfod-find";

pub fn is_enabled() -> bool {
    env::var("DEBUGINFOD_URLS").is_ok_and(|urls| !urls.trim().is_empty())
}

/// The path in the cache of the debug file with this build id. `None` if no server has the file.
fn find(build_id: &[u8]) -> Option<PathBuf> {
    static REPORT_MISSING_CLIENT: Once = Once::new();
    let output = Command::new(CLIENT).args(["debuginfo", &build_id_text(build_id)]).stdin(Stdio::null()).output();
    let output = output.inspect_err(|error| {
        REPORT_MISSING_CLIENT.call_once(|| {
            print_diagnostic(format_args!(
                "DEBUGINFOD_URLS is set, but {CLIENT} cannot be run ({error}); install it from elfutils"
            ));
        });
    });
    let output = output.ok().filter(|output| output.status.success())?;
    std::path::absolute(String::from_utf8(output.stdout).ok()?.trim_end()).ok()
}

/// Fetches the debug file with this build id, and any file that it shares with others. Returns the cache's folder.
pub(super) fn fetch(build_id: &[u8]) -> Option<PathBuf> {
    let path = (is_enabled() && !build_id.is_empty()).then(|| find(build_id))??;
    let module = Module::open(path.clone(), Source::File(File::open(&path).ok()?), Box::new(DebugFolders::new(&[])));
    if let Some(shared) = module.ok().and_then(|module| module.supplement_build_id()) {
        find(&shared);
    }
    Some(path.parent()?.parent()?.to_owned())
}

/// Fetches the debug files that `files` lack, and adds the cache to the debug folders of `request`. System libraries are
/// left out, because their files are large and are seldom needed before the report.
fn fetch_for(request: &mut RecordRequest, files: impl Iterator<Item = (PathBuf, File)>) {
    let folders = DebugFolders::new(&request.debug_dirs);
    let modules =
        files.filter_map(|(path, file)| Module::open(path, Source::File(file), Box::new(folders.clone())).ok());
    let lacking = modules.filter(|module| !is_system_library(module.name()) && !module.has_debug_info());
    let build_ids: BTreeSet<_> = lacking.map(|module| module.build_id()).collect();
    let caches: BTreeSet<_> = build_ids.iter().filter_map(|build_id| fetch(build_id)).collect();
    request.debug_dirs.extend(caches.iter().filter_map(|cache| cache.to_str().map(str::to_owned)));
}

/// Fetches debug files for the code of the processes on this host that `request` names.
pub fn fetch_for_processes(request: &mut RecordRequest) {
    let pids = if is_enabled() { request.pids.clone() } else { return };
    let files = pids.into_iter().filter_map(|pid| Process::new(pid as i32).ok()).flat_map(|process| {
        let code = target_files::mapped_paths(&process, |map| map.perms.contains(MMPermissions::EXECUTE));
        code.into_iter().filter_map(move |path| target_files::open(&process, &path).map(|file| (path, file)))
    });
    fetch_for(request, files);
}

/// Fetches the debug file of a program that is about to be launched.
pub fn fetch_for_program(request: &mut RecordRequest, program: &OsStr) {
    let search_path = if is_enabled() { env::var_os("PATH").unwrap_or_default() } else { return };
    let is_path = Path::new(program).components().count() > 1;
    let folders: Vec<_> = if is_path { vec![PathBuf::new()] } else { env::split_paths(&search_path).collect() };
    let path = folders.iter().map(|folder| folder.join(program)).find(|path| path.is_file());
    fetch_for(request, path.and_then(|path| File::open(&path).ok().map(|file| (path, file))).into_iter());
}
