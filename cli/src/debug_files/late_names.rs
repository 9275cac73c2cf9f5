//! Names the functions of a stored profile that had no symbols when it was recorded. The profile calls such a function
//! by its module and address, and has the module's build id.

use std::{
    cell::OnceCell,
    collections::{HashMap, HashSet},
};

use rprofd_code::{Frame, Module, names};
use rprofd_proto::v1::{record::Kind, samples::Function};

use super::{DebugFolders, debuginfod};
use crate::terminal::print_diagnostic;

/// A module of the recording that is being read.
struct RecordedModule {
    /// Empty if the module has none, or if the recording has several modules of one name.
    build_id: Vec<u8>,
    debug_file: OnceCell<Option<Module>>,
}

pub struct LateNames {
    folders: DebugFolders,
    modules: HashMap<String, RecordedModule>,
    /// The names of the candidates of the recording that is being read, which must stay distinct.
    candidates: HashSet<String>,
}

impl LateNames {
    /// `None` if there is nowhere to look: no folder in `debug_dirs`, and no debuginfod server.
    pub fn new(debug_dirs: &[String]) -> Option<Self> {
        let (folders, (modules, candidates)) = (DebugFolders::new(debug_dirs), Default::default());
        (!debug_dirs.is_empty() || debuginfod::is_enabled()).then_some(Self { folders, modules, candidates })
    }

    fn open_debug_file(&self, name: &str, build_id: &[u8]) -> Option<Module> {
        let open = |folders| {
            let found = Module::from_debug_file(name, build_id, Box::new(folders));
            found.map_err(|problems| problems.into_iter().for_each(print_diagnostic)).ok()
        };
        open(self.folders.clone()).or_else(|| open(DebugFolders(vec![debuginfod::fetch(build_id)?])))
    }

    /// The function that has `name` for want of a symbol, if a debug file has its symbol.
    fn look_up(&self, name: &str) -> Option<Frame> {
        let (module_name, _) = name.rsplit_once("+0x")?;
        let entry = names::entry_of_unnamed(name, module_name)?;
        let module = self.modules.get(module_name).filter(|module| !module.build_id.is_empty())?;
        let file = module.debug_file.get_or_init(|| self.open_debug_file(module_name, &module.build_id)).as_ref()?;
        let function = file.function_at(entry).filter(|function| function.name != name)?;
        file.frames(&function, entry).pop()
    }

    fn rename(&self, name: &mut String) {
        if let Some(frame) = self.look_up(name) {
            *name = frame.readable();
        }
    }

    fn rename_function(&self, function: &mut Function) {
        if let Some(frame) = self.look_up(&function.name) {
            (function.name, function.file) = (frame.readable(), frame.file.unwrap_or_default());
        }
    }

    /// Replaces the names in the next record of a profile.
    pub fn apply(&mut self, record: &mut Kind) {
        match record {
            Kind::Started(_) => (self.modules, self.candidates) = Default::default(),
            Kind::Module(module) => {
                let first = || RecordedModule { build_id: module.build_id.clone(), debug_file: OnceCell::new() };
                let known = self.modules.entry(module.name.clone()).or_insert_with(first);
                if known.build_id != module.build_id {
                    known.build_id.clear();
                }
            }
            Kind::Samples(samples) => samples.functions.iter_mut().for_each(|function| self.rename_function(function)),
            Kind::OffCpu(waits) => waits.functions.iter_mut().for_each(|function| self.rename(&mut function.name)),
            Kind::Memory(memory) => memory.codes.iter_mut().for_each(|code| self.rename(&mut code.function)),
            Kind::Point(point) => {
                self.rename(&mut point.name);
                point.choice.iter_mut().for_each(|rate| self.rename(&mut rate.name));
            }
            Kind::Candidate(candidate) => {
                let recorded = candidate.name.clone();
                self.rename(&mut candidate.name);
                if candidate.name != recorded {
                    candidate.named_caller.clear();
                }
                if !self.candidates.insert(candidate.name.clone()) {
                    candidate.name += &format!(" ({recorded})");
                }
            }
            _ => {}
        }
    }
}
