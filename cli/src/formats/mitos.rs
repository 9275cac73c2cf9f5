//! The folder that Mitos writes and MemAxes loads.
//!
//! The loader splits rows at commas, with no quoting; finds a source file by its last name, right under `src`; and
//! shows the level as an axis only if there are 19 columns or more.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};

use crate::{
    profile::{
        Profile,
        memory::{index, level_name},
    },
    terminal::plain,
};

const COLUMNS: &str = "source,line,instruction,bytes,ip,variable,buffer_size,dims,xidx,yidx,zidx,pid,tid,time,addr,cpu,latency,level,store";

/// A spreadsheet would take a field that begins with a sign for a formula.
fn field(text: &str) -> String {
    let text = plain(text).replace(',', ";").replace('"', "'");
    match text.trim_start().chars().next() {
        None => "??".to_owned(),
        Some('=' | '+' | '-' | '@') => format!("_{text}"),
        Some(_) => text,
    }
}

/// For each source file, a name that no other has.
fn file_names(profile: &Profile) -> BTreeMap<&str, String> {
    let paths: BTreeSet<&str> = profile.memory.codes.iter().map(|code| code.file.as_str()).collect();
    let mut taken = BTreeSet::new();
    let name = |path: &str| {
        let own = field(Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or_default());
        let own = if taken.contains(&own) { format!("{}-{own}", taken.len()) } else { own };
        taken.insert(own.clone());
        own
    };
    paths.iter().copied().zip(paths.iter().copied().map(name)).collect()
}

pub fn write(profile: &Profile, folder: &Path) -> Result<()> {
    let topology = profile.attachments.get("").context(
        "the profile lacks the host's topology; install hwloc (on Debian, hwloc-nox) and record again, with rprofctl on that host",
    )?;
    let (memory, names, table) = (&profile.memory, file_names(profile), folder.join("data/samples.csv"));
    let is_free = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none()) || !folder.exists();
    ensure!(is_free || table.is_file(), "it is neither an empty folder nor an earlier report");
    ["data", "src"].iter().try_for_each(|name| fs::create_dir_all(folder.join(name)))?;
    fs::write(folder.join("hardware.xml"), topology)?;
    for (path, name) in names.iter().filter(|(path, _)| !path.is_empty()) {
        profile.attachments.get(*path).map(|content| fs::write(folder.join("src").join(name), content)).transpose()?;
    }

    let mut out = BufWriter::new(File::create(table)?);
    writeln!(out, "{COLUMNS}")?;
    for sample in &memory.samples {
        let (code, object) = (&memory.codes[sample.code as usize], &memory.objects[sample.object as usize]);
        let mut index = index(object, sample.offset);
        // With no elements, a byte is one. x varies fastest.
        index.extend(index.is_empty().then_some(sample.offset));
        let [x, y, z] = [1, 2, 3].map(|back| index.len().checked_sub(back).map_or(0, |at| index[at]));
        let (source, instruction, variable) = (&names[code.file.as_str()], field(&code.mnemonic), field(&object.name));
        write!(out, "{source},{},{instruction},{},{},{variable},", code.line, code.bytes, sample.ip)?;
        write!(out, "{},{},{x},{y},{z},{},{},", object.element_bytes.max(1), index.len(), sample.pid, sample.tid)?;
        write!(out, "{},{},{},{},", sample.time_ns, sample.address, sample.cpu, sample.latency_cycles)?;
        writeln!(out, "{},{}", level_name(sample.level()), u8::from(sample.writes))?;
    }
    Ok(out.flush()?)
}
