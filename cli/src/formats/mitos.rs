//! The folder of memory samples that Mitos writes and MemAxes loads.
//!
//! There are two MemAxes. The folder itself is for version 0.7 from TUM, and its subfolder `llnl` for LLNL's 0.5. Both
//! loaders split rows at commas, with no quoting, and look for a source file by base name, directly under `src`. Version
//! 0.7 shows the cache level as an axis only if there are at least 19 columns.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use rprofd_proto::v1::memory::Level;

use super::{Format, Renderer, memaxes_topology, require_data};
use crate::{
    profile::{
        Profile, Retention,
        memory::{element_index, level_name},
    },
    terminal::escape_controls,
};

pub const FORMAT: Format = Format {
    name: "mitos",
    help: "A folder of memory samples, for MemAxes",
    retention: Retention { memory_samples: true, ..Retention::TOTALS },
    check: |profile| require_data(profile.has_collector("memory"), "--memory"),
    renderer: Renderer::Folder(write),
};

const COLUMNS: &str = "source,line,instruction,bytes,ip,variable,buffer_size,dims,xidx,yidx,zidx,pid,tid,time,addr,cpu,latency,level,store";

const LLNL_FOLDER: &str = "llnl";
const LLNL_COLUMNS: &str = "variable,source,line,time,latency,dataSource,cpu,index,xidx,yidx,zidx";

/// The data source of Intel's PEBS that comes closest to `level`, from which LLNL's MemAxes takes the depth in the
/// topology. Zero is drawn at no level.
fn pebs_data_source(level: Level) -> u8 {
    match level {
        Level::L0 | Level::L1 => 0x1,
        Level::Lfb => 0x2,
        Level::L2 | Level::L2MissBuffer => 0x3,
        Level::L3 => 0x4,
        Level::PeerCache => 0x5,
        Level::RemoteCache => 0x8,
        Level::LocalRam | Level::L4 | Level::MemorySideCache | Level::Cxl | Level::PersistentMemory => 0xa,
        Level::RemoteRam => 0xb,
        Level::Io => 0xe,
        Level::Uncached => 0xf,
        Level::Unmeasured => 0,
    }
}

/// Makes `text` safe as an unquoted CSV field. A leading sign gets a prefix, because a spreadsheet would take the field
/// for a formula.
fn csv_field(text: &str) -> String {
    let text = escape_controls(text).replace(',', ";").replace('"', "'");
    match text.trim_start().chars().next() {
        None => "??".to_owned(),
        Some('=' | '+' | '-' | '@') => format!("_{text}"),
        Some(_) => text,
    }
}

/// Maps the path of each source file to a unique base name.
fn file_names(profile: &Profile) -> BTreeMap<&str, String> {
    let paths: BTreeSet<&str> = profile.memory.codes.iter().map(|code| code.file.as_str()).collect();
    let mut taken = BTreeSet::new();
    let unique_name = |path: &str| {
        let name = csv_field(Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or_default());
        let name = if taken.contains(&name) { format!("{}-{name}", taken.len()) } else { name };
        taken.insert(name.clone());
        name
    };
    paths.iter().copied().zip(paths.iter().copied().map(unique_name)).collect()
}

fn write(profile: &Profile, folder: &Path) -> Result<()> {
    let topology = profile.attachments.get("").context(
        "the profile lacks the host's topology; install hwloc (on Debian, hwloc-nox) and record again, with rprofctl on that host",
    )?;
    let (memory, names, table) = (&profile.memory, file_names(profile), folder.join("data/samples.csv"));
    let is_free = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none()) || !folder.exists();
    ensure!(is_free || table.is_file(), "it is neither an empty folder nor an earlier report");
    let llnl = folder.join(LLNL_FOLDER);
    let sampled_cpus = memory.samples.iter().map(|sample| sample.cpu.into());
    let llnl_topology = memaxes_topology::convert(&String::from_utf8_lossy(topology), sampled_cpus);
    for (folder, topology) in [(folder, &topology[..]), (&llnl, llnl_topology.as_bytes())] {
        ["data", "src"].iter().try_for_each(|name| fs::create_dir_all(folder.join(name)))?;
        fs::write(folder.join("hardware.xml"), topology)?;
        for (path, name) in names.iter().filter(|(path, _)| !path.is_empty()) {
            if let Some(content) = profile.attachments.get(*path) {
                fs::write(folder.join("src").join(name), content)?;
            }
        }
    }

    let mut out = BufWriter::new(File::create(table)?);
    let mut llnl_out = BufWriter::new(File::create(llnl.join("data/samples.out"))?);
    writeln!(out, "{COLUMNS}")?;
    writeln!(llnl_out, "{LLNL_COLUMNS}")?;
    for sample in &memory.samples {
        let (code, object) = (&memory.codes[sample.code as usize], &memory.objects[sample.object as usize]);
        let mut index = element_index(object, sample.offset);
        // If the element size is unknown, each byte counts as an element. `x` is the fastest-varying index.
        if index.is_empty() {
            index.push(sample.offset);
        }
        let [x, y, z] = [1, 2, 3].map(|back| index.len().checked_sub(back).map_or(0, |at| index[at]));
        let (source, instruction, variable) =
            (&names[code.file.as_str()], csv_field(&code.mnemonic), csv_field(&object.name));
        write!(out, "{source},{},{instruction},{},{},{variable},", code.line, code.bytes, sample.ip)?;
        write!(out, "{},{},{x},{y},{z},{},{},", object.element_bytes.max(1), index.len(), sample.pid, sample.tid)?;
        write!(out, "{},{},{},{},", sample.time_ns, sample.address, sample.cpu, sample.latency_cycles)?;
        writeln!(out, "{},{}", level_name(sample.level()), u8::from(sample.writes))?;
        write!(llnl_out, "{variable},{source},{},{},{},", code.line, sample.time_ns, sample.latency_cycles)?;
        let (data_source, element) = (pebs_data_source(sample.level()), sample.offset / object.element_bytes.max(1));
        writeln!(llnl_out, "{data_source:x},{},{element},{x},{y},{z}", sample.cpu)?;
    }
    llnl_out.flush()?;
    Ok(out.flush()?)
}
