//! Keeps the helper that rprofd injects from being listed as code of the program.

use rprofd_proto::v1::record::Kind;

/// The one name of all the helper's code.
const HELPER_FUNCTION: &str = "[rprofd's own helper]";

fn rename([function, module, file]: [&mut String; 3]) {
    if module.trim_start_matches("memfd:").starts_with("rprofd-helper") {
        (*function, *module, *file) = (HELPER_FUNCTION.to_owned(), String::new(), String::new());
    }
}

/// Renames the helper's functions that a record defines. Their time stays, so that shares still add up.
pub fn rename_in(record: &mut Kind) {
    match record {
        Kind::Samples(samples) => {
            samples.functions.iter_mut().for_each(|one| rename([&mut one.name, &mut one.module, &mut one.file]));
        }
        Kind::OffCpu(waits) => {
            waits.functions.iter_mut().for_each(|one| rename([&mut one.name, &mut one.module, &mut one.file]));
        }
        Kind::Memory(memory) => {
            memory.codes.iter_mut().for_each(|one| rename([&mut one.function, &mut one.module, &mut one.file]));
        }
        _ => {}
    }
}
