//! Makes the inputs from which fuzzing starts. They are small, so that most mutations hit a part that is parsed.

use std::{fs, path::Path};

use rprofd_tests::{sh, workspace};

use super::{Target, seed_profile};
use crate::Result;

/// A compiler command for programs with no debug info, and no padding between segments.
const GCC: &str = r#"gcc -O2 -pthread -w -I"$WORKLOADS/include" -Wl,-z,noseparate-code,-z,norelro"#;
/// How many bytes of the running kernel's types, and of their names, go into a seed.
const KERNEL_BTF_PART_LEN: u32 = 2048;

const COZ_TEXT: &str = "startup\ttime=1000\n\
    experiment\tselected=a.c:7\tspeedup=0.00\tduration=100000000\tselected-samples=40\n\
    throughput-point\tname=done\tdelta=100\n\
    latency-point\tname=request\tarrivals=100\tdepartures=99\tdifference=4\n\
    experiment\tselected=a.c:7\tspeedup=0.50\tduration=80000000\tselected-samples=40\n\
    progress-point\tname=done\tdelta=100\n\
    latency-point\tname=request\tarrivals=90\tdepartures=91\tdifference=3\n\
    runtime\ttime=300000000\n\
    samples\tlocation=a.c:7\tcount=120\n";
const COZ_JSON: &str = r#"{"type":"startup","time":1000}
{"type":"experiment","selected":"b.c:9","speedup":0,"duration":100000000,"selected_samples":40}
{"type":"throughput_point","name":"done","delta":100}
{"type":"experiment","selected":"b.c:9","speedup":0.25,"duration":90000000,"selected_samples":40}
{"type":"throughput_point","name":"done","delta":101}
{"type":"samples","location":"b.c:9","count":120}
"#;

/// Writes the seeds of `target` into `folder`.
pub fn write(target: Target, folder: &Path) -> Result {
    let sources = workspace().join("xtask/fuzz/seeds");
    let sources = sources.display();
    match target {
        Target::Elf => {
            let script = format!(
                r#"backlog="$WORKLOADS/code/backlog.c" hot_mark="$WORKLOADS/code/hot_mark.c"
                {GCC} -o usdt "$hot_mark"
                {GCC} -o semaphore "$WORKLOADS/code/pair.c" -DMARKS_SEMAPHORE -s
                {GCC} -o coz "$hot_mark" -DMARKS_COZ -no-pie
                {GCC} -o coz-unoptimised "$hot_mark" -DMARKS_COZ -O0
                {GCC} -o coz-latency "$backlog" -DMARKS_COZ -s
                {GCC} -o rocprofsys "$hot_mark" -DMARKS_ROCPROFSYS "$WORKLOADS/causal/rocprofsys_stub.c"
                {GCC} -o coz-crate "{sources}/coz_crate.c"
                objcopy --add-gnu-debuglink=usdt coz-crate debug-link
                cp "$(gcc -print-file-name=libdl.so.2)" ."#
            );
            sh(folder, &script);
        }
        Target::Unwind => {
            let script = format!(
                r#"backlog="$WORKLOADS/code/backlog.c"
                {GCC} -o plain "$backlog"
                {GCC} -o frame-pointer "$backlog" -O0
                {GCC} -o realigned "$WORKLOADS/trace/stacks.c" -mstackrealign -mforce-drap
                {GCC} -o debug-frame "$backlog" -g -fno-asynchronous-unwind-tables
                {GCC} -o compressed "$WORKLOADS/code/pair.c" -g -fno-asynchronous-unwind-tables
                for seed in plain frame-pointer realigned debug-frame compressed; do
                    objcopy --only-section='.eh_frame*' --only-section=.debug_frame $seed 2>/dev/null
                done
                objcopy --compress-debug-sections=zstd compressed zstd || echo this objcopy lacks Zstandard
                objcopy --compress-debug-sections compressed"#
            );
            sh(folder, &script);
        }
        Target::Btf => {
            sh(
                folder,
                &format!(r#"gcc -c -gbtf "{sources}/kernel_types.c"; objcopy --dump-section .BTF=small *.o; rm *.o"#),
            );
            if let Some(start) = fs::read("/sys/kernel/btf/vmlinux").ok().and_then(|btf| cut_down_btf(&btf)) {
                fs::write(folder.join("vmlinux"), start)?;
            }
        }
        Target::Profile => {
            for entry in fs::read_dir(workspace().join("tests/profiles"))? {
                let entry = entry?;
                fs::copy(entry.path(), folder.join(entry.file_name()))?;
            }
            seed_profile::write_all(folder)?;
        }
        Target::Coz => {
            for (name, text) in [("text", COZ_TEXT), ("json", COZ_JSON)] {
                fs::write(folder.join(name), text)?;
                // An estimate needs several experiments at one speedup.
                fs::write(folder.join(format!("{name}-repeated")), text.repeat(6))?;
            }
        }
    }
    Ok(())
}

/// Returns BTF that holds only the first types and the first names of `btf`.
fn cut_down_btf(btf: &[u8]) -> Option<Vec<u8>> {
    let header: Vec<u32> = btf.get(..24)?.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word)).collect();
    let [magic, header_len, types_at, _, names_at, _] = header[..] else { return None };
    let len = KERNEL_BTF_PART_LEN;
    let part = |at: u32| btf.get((header_len + at) as usize..)?.get(..len as usize);
    let header = [magic, 24, 0, len, len, len].map(u32::to_ne_bytes);
    Some([header.as_flattened(), part(types_at)?, part(names_at)?].concat())
}
