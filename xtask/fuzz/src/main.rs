//! The fuzz targets, in one libFuzzer program. The variable `RPROFD_FUZZ_TARGET` chooses the target. A target passes an
//! input to the code that the product would run on it, and fails if that code panics, hangs or runs out of memory.
//!
//! This crate is internal to the rprofd workspace, and is not published. Run it with `cargo xtask fuzz`.

#![no_main]

mod elf;
mod profile_mutator;
mod report;
mod sys;
mod unwind;

// rprofd and rprofctl have no library targets, so their modules are compiled from their source files.
#[path = "../../../agent/src/kernel/btf.rs"]
mod btf;
#[allow(dead_code)]
#[path = "../../../cli/src/comparison/mod.rs"]
mod comparison;
#[allow(dead_code)]
#[path = "../../../cli/src/formats/mod.rs"]
mod formats;
#[allow(dead_code)]
#[path = "../../../cli/src/output_file.rs"]
mod output_file;
#[allow(dead_code)]
#[path = "../../../cli/src/profile/mod.rs"]
mod profile;
#[allow(dead_code)]
#[path = "../../../cli/src/terminal.rs"]
mod terminal;

use std::{env, hint::black_box, sync::LazyLock};

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

static TARGET: LazyLock<String> = LazyLock::new(|| env::var("RPROFD_FUZZ_TARGET").unwrap_or_default());

fuzz_target!(|input: &[u8]| match TARGET.as_str() {
    "elf" => elf::read_notes_and_marks(input),
    "unwind" => unwind::build_and_step(input),
    "btf" => {
        black_box(btf::offsets(input));
    }
    "profile" | "coz" => report::read_and_render(input),
    other => panic!("RPROFD_FUZZ_TARGET is `{other}`, which is no fuzz target"),
});

fuzz_mutator!(|buffer: &mut [u8], len: usize, max_len: usize, seed: u32| {
    let mutated = if *TARGET == "profile" { profile_mutator::mutate(&buffer[..len], seed) } else { None };
    match mutated {
        Some(bytes) if bytes.len() <= max_len => {
            buffer[..bytes.len()].copy_from_slice(&bytes);
            bytes.len()
        }
        _ => fuzzer_mutate(buffer, len, max_len),
    }
});
