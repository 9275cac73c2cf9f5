//! The `elf` target: the headers, notes, symbols and marks of an ELF file.

use std::{
    fs::File,
    hint::black_box,
    path::{Path, PathBuf},
};

use rprofd_code::{FileOpener, Module, Source};

/// Finds no debug files, so that paths in an input never reach the file system.
struct NoDebugFiles;

impl FileOpener for NoDebugFiles {
    fn open(&self, _: &Path) -> Vec<File> {
        Vec::new()
    }

    fn debug_dirs(&self) -> &[PathBuf] {
        &[]
    }
}

pub fn open(file: Vec<u8>) -> Option<Module> {
    Module::open("/input".into(), Source::Memory(file), Box::new(NoDebugFiles)).ok()
}

/// Asks what the daemon asks when a target maps the file `input`, and when it looks for progress points in that file.
pub fn read_notes_and_marks(input: &[u8]) {
    let Some(module) = open(input.to_vec()) else { return };
    black_box((module.address_of_mapping(0..input.len() as u64), module.end(), module.code_padding()));
    black_box((module.has_debug_info(), module.is_allocator(), module.origins(), module.all_functions()));
    black_box((module.usdt_probes(), module.progress_api_sites()));
    for mark in module.marks() {
        black_box((module.file_offset(mark.site), module.function_at(mark.site), module.is_in_loop(mark.site)));
        black_box(mark.semaphore.map(|address| (module.file_offset(address), module.global_at(address))));
    }
    black_box(module.take_problems());
}
