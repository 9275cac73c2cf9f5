//! The linker: turns the compiler's command line into one call of bpf-linker.

use std::{collections::HashMap, error::Error, fs, path::PathBuf};

use bpf_linker::{Linker, LinkerInput, LinkerOptions, OptLevel, OutputType};

/// The options of the linker whose value is the next argument.
const OPTIONS_WITH_VALUE: [&str; 5] = ["-o", "-L", "--cpu", "--cpu-features", "--export-symbols"];

pub fn run(mut arguments: impl Iterator<Item = String>) -> Result<(), Box<dyn Error>> {
    let mut options: HashMap<String, String> = HashMap::new();
    let mut inputs: Vec<PathBuf> = Vec::new();
    while let Some(argument) = arguments.next() {
        if OPTIONS_WITH_VALUE.contains(&argument.as_str()) {
            options.insert(argument, arguments.next().unwrap_or_default());
        } else if !argument.starts_with('-') {
            inputs.push(argument.into());
        }
    }
    let option = |name: &str| options.get(name).ok_or(format!("the compiler passed no {name}"));

    let linker = Linker::new(LinkerOptions {
        cpu: option("--cpu")?.parse()?,
        optimize: OptLevel::Aggressive,
        btf: true,
        target: None,
        cpu_features: Default::default(),
        llvm_args: Vec::new(),
        unroll_loops: false,
        ignore_inline_never: false,
        disable_expand_memcpy_in_order: false,
        disable_memory_builtins: false,
        allow_bpf_trap: false,
    });
    let exports = fs::read_to_string(option("--export-symbols")?)?;
    let inputs = inputs.iter().map(|path| LinkerInput::new_from_file(path));
    linker.link_to_file(inputs, option("-o")?, OutputType::Object, exports.lines())?;
    if linker.has_errors() { Err("LLVM rejected the eBPF programs".into()) } else { Ok(()) }
}
