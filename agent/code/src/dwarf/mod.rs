//! Reads DWARF debug info, and maps an address to its source position through inlined calls.

mod definitions;
mod pointers;
mod search;
mod signature;
mod split;
mod variables;

use std::{
    cell::OnceCell,
    ops::Range,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::{AttributeValue, DebuggingInformationEntry, LittleEndian, Reader as _, SectionId, UnitOffset, UnitRef};

use self::{definitions::Definitions, split::SplitUnits};
pub use self::{
    search::Statement,
    signature::Signature,
    variables::{Locations, StackFrame},
};
use crate::{Error, Frame, debug_files::DebugFiles, elf::Elf, names};

type Reader = gimli::EndianRcSlice<LittleEndian>;
type Entry = DebuggingInformationEntry<Reader>;

/// The most references that are followed from one entry, as from an inlined call to the declaration of its function.
const MAX_LINKS: usize = 8;

pub struct DebugInfo {
    pub path: PathBuf,
    dwarf: Arc<gimli::Dwarf<Reader>>,
    context: Context<Reader>,
    split: SplitUnits,
    definitions: Definitions,
    globals: OnceCell<Vec<variables::UnitGlobals>>,
}

/// Loads the section `id`, which is called `name` in `elf`. The sections of locations, macros, names and type units are
/// large and seldom needed, so they are left empty. Split DWARF keeps them, because a package's index refers to them.
fn load(elf: &Elf, id: SectionId, name: Option<&str>) -> Result<Reader, Error> {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
    let wanted = name.filter(|name| {
        name.ends_with(".dwo")
            || !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes)
    });
    Ok(Reader::new(wanted.map_or(Ok(Vec::new()), |name| elf.section_data(name))?.into(), LittleEndian))
}

/// Makes location lists from the section of DWARF 4 and the section of DWARF 5.
pub fn locations(debug_loc: Vec<u8>, debug_loclists: Vec<u8>) -> Locations {
    Locations::new(
        Reader::new(debug_loc.into(), LittleEndian).into(),
        Reader::new(debug_loclists.into(), LittleEndian).into(),
    )
}

impl DebugInfo {
    #[expect(clippy::arc_with_non_send_sync, reason = "addr2line takes an Arc")]
    pub fn read(path: &Path, elf: &Elf, files: &Rc<DebugFiles>) -> Result<Self, Error> {
        let mut dwarf = gimli::Dwarf::load(|id| load(elf, id, Some(id.name())))?;
        if let Some(shared) = files.supplement(path, elf) {
            files.ok_or_report(&shared.path, dwarf.load_sup(|id| load(&shared.elf, id, Some(id.name()))));
        }
        let dwarf = Arc::new(dwarf);
        let context = Context::from_arc_dwarf(Arc::clone(&dwarf))?;
        Ok(Self {
            path: path.to_owned(),
            dwarf,
            context,
            split: SplitUnits::new(Rc::clone(files)),
            definitions: Definitions::default(),
            globals: OnceCell::new(),
        })
    }

    /// Runs `lookup` to its end, and loads the split units that it needs.
    fn finish<L: LookupContinuation<Buf = Reader>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split.load(&load.parent, load.dwo_id, load.comp_dir, load.path));
                }
            }
        }
    }

    /// The addresses inside `range` at which the source position changes.
    pub fn line_starts(&self, range: Range<u64>) -> Result<Vec<u64>, Error> {
        let rows = self.context.find_location_range(range.start, range.end)?;
        Ok(rows.map(|(start, ..)| start).filter(|start| range.contains(start)).collect())
    }

    /// The source frames of `address`, innermost inlined call first.
    pub fn frames(&self, address: u64) -> Result<Vec<Frame>, Error> {
        let mut found = self.finish(self.context.find_frames(address))?;
        let mut frames = Vec::new();
        while let Some(frame) = found.next()? {
            let function =
                frame.function.as_ref().map(|name| name.raw_name()).transpose()?.unwrap_or_default().into_owned();
            let generic = frame.dw_die_offset.filter(|_| function.starts_with("_ZN") && names::is_rust(&function));
            let mut named = Frame {
                function,
                arguments: generic.and_then(|offset| self.type_arguments(address, offset)),
                file: frame.location.as_ref().and_then(|location| location.file).map(str::to_owned),
                line: frame.location.and_then(|location| location.line).unwrap_or(0),
                ..Frame::default()
            };
            if let Some(offset) = frame.dw_die_offset
                && let Some(unit) = self.finish(self.context.find_dwarf_and_unit(address))
                && let Ok(entry) = unit.entry(offset)
            {
                self.add_definition(unit, &entry, &mut named);
            }
            frames.push(named);
        }
        Ok(frames)
    }

    /// Completes a frame whose linkage name does not identify its function, or does not tell people which it is.
    fn add_definition(&self, unit: UnitRef<Reader>, entry: &Entry, frame: &mut Frame) {
        let (raw, is_rust) = (&frame.function, names::is_rust(&frame.function));
        let is_rust_closure = is_rust && raw.contains("closure$u7d$$u7d$17h");
        let is_wanted = !names::is_mangled(raw) || is_rust_closure || (!is_rust && names::may_be_lambda(raw));
        let Some(definition) = is_wanted.then(|| self.definitions.of(unit, entry)).flatten() else { return };
        let is_lambda = definition.qualified_name.as_deref().is_some_and(names::is_lambda);
        if !names::is_mangled(raw) || is_rust_closure || is_lambda {
            frame.name = definition.qualified_name.filter(|name| name != raw);
            frame.defined_at = definition.position;
        }
    }

    /// The `<...>` part of the name of the function entry at `offset`, in the unit that covers `address`.
    fn type_arguments(&self, address: u64, offset: UnitOffset) -> Option<String> {
        let unit = self.finish(self.context.find_dwarf_and_unit(address))?;
        let name = inherited(unit, &unit.entry(offset).ok()?, gimli::DW_AT_name, MAX_LINKS)?;
        name.find('<').filter(|_| !name.starts_with('{')).map(|start| name[start..].to_owned())
    }
}

/// The string that an attribute holds or refers to.
fn text(unit: UnitRef<Reader>, value: AttributeValue<Reader>) -> Option<String> {
    Some(unit.attr_string(value).ok()?.to_string_lossy().ok()?.into_owned())
}

/// The child entries of `parent`, up to the first that is damaged.
fn children(unit: UnitRef<Reader>, parent: &Entry) -> impl Iterator<Item = Entry> + use<> {
    let (mut tree, mut all) = (unit.entries_tree(Some(parent.offset())).ok(), Vec::new());
    if let Some(mut children) = tree.as_mut().and_then(|tree| Some(tree.root().ok()?.children())) {
        while let Ok(Some(child)) = children.next() {
            all.push(child.entry().clone());
        }
    }
    all.into_iter()
}

/// Receives a value together with its unit, which may not outlive the call.
type Continuation<'a, From, To> = &'a dyn Fn(UnitRef<Reader>, From) -> Option<To>;

/// Calls `then` with the entry that `reference` names, which may lie in another unit or file.
fn follow<T>(
    unit: UnitRef<Reader>,
    reference: AttributeValue<Reader>,
    then: &dyn Fn(UnitRef<Reader>, &Entry) -> Option<T>,
) -> Option<T> {
    let (dwarf, offset) = match reference {
        AttributeValue::UnitRef(offset) => return then(unit, &unit.entry(offset).ok()?),
        AttributeValue::DebugInfoRef(offset) => (unit.dwarf, offset),
        AttributeValue::DebugInfoRefSup(offset) => (unit.dwarf.sup()?, offset),
        _ => return None,
    };
    let mut headers = dwarf.units();
    let (header, offset) = std::iter::from_fn(|| headers.next().ok()?).find_map(|header| {
        let offset = offset.to_unit_offset(&header)?;
        Some((header, offset))
    })?;
    let other = dwarf.unit(header).ok()?;
    then(other.unit_ref(dwarf), &other.entry(offset).ok()?)
}

/// Calls `then` with the attribute `name` of `entry`, or else of the abstract origin or declaration that `entry` refers
/// to.
fn inherited_with<T>(
    unit: UnitRef<Reader>,
    entry: &Entry,
    name: gimli::DwAt,
    links_left: usize,
    then: Continuation<AttributeValue<Reader>, T>,
) -> Option<T> {
    if let Some(value) = entry.attr_value(name) {
        return then(unit, value);
    }
    let links_left = links_left.checked_sub(1)?;
    let declaration = entry.attr_value(gimli::DW_AT_abstract_origin).or(entry.attr_value(gimli::DW_AT_specification))?;
    follow(unit, declaration, &|unit, entry| inherited_with(unit, entry, name, links_left, then))
}

/// The string attribute `name` of `entry`, or else of the abstract origin or declaration that `entry` refers to.
fn inherited(unit: UnitRef<Reader>, entry: &Entry, name: gimli::DwAt, links_left: usize) -> Option<String> {
    inherited_with(unit, entry, name, links_left, &text)
}
