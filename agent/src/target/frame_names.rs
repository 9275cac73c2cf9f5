//! Names the frames of stacks for a profile. Different functions of one module get different names.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
};

use rprofd_code::{Frame, FunctionIdentity, generated::GeneratedFunction, names, system_code::is_system_library};
use rprofd_shared::address::ModuleAddress;

use super::{GENERATED_MODULE, ModuleCache, Targets};

/// The name of code that is in no module, and that its process has given no name.
pub const UNKNOWN_FUNCTION: &str = "[unknown]";

/// A source frame as a profile holds it.
pub struct NamedFrame {
    pub function: String,
    pub module: String,
    pub file: String,
    pub line: u32,
}

impl NamedFrame {
    /// A frame that has no source position.
    pub fn plain(function: &str, module: &str) -> Self {
        Self { function: function.to_owned(), module: module.to_owned(), file: String::new(), line: 0 }
    }
}

/// The names that have been given so far. All collectors share them, so a function has one name in a profile.
#[derive(Default)]
pub struct FrameNames {
    /// Whether frames in system libraries are named by debug info, and not by symbols alone.
    pub reads_system_debug_info: bool,
    /// The name of each function, by its module and identity.
    names: RefCell<HashMap<(String, FunctionIdentity), String>>,
    /// The modules and names that are in use.
    taken: RefCell<HashSet<(String, String)>>,
}

impl FrameNames {
    /// Gives a function the shortest name that no other function of its module has taken.
    pub fn of(&self, module: &str, frame: &Frame) -> NamedFrame {
        let (mut names, mut taken) = (self.names.borrow_mut(), self.taken.borrow_mut());
        let function = names.entry((module.to_owned(), frame.identity())).or_insert_with_key(|(_, identity)| {
            let free =
                identity.possible_names().into_iter().find(|name| taken.insert((module.to_owned(), name.clone())));
            free.unwrap_or_else(|| identity.name.clone())
        });
        let file = frame.file.clone().unwrap_or_default();
        NamedFrame { function: function.clone(), module: module.to_owned(), file, line: frame.line }
    }

    pub fn of_generated(&self, frame: &Frame) -> NamedFrame {
        self.of(GENERATED_MODULE, frame)
    }
}

impl ModuleCache {
    /// The frames at an address, innermost first, each with its name. There are several where code is inlined. Code in
    /// no function has no frame, and is named after its module.
    pub fn named_frames(&self, location: ModuleAddress) -> Vec<(NamedFrame, Option<Frame>)> {
        let Some(module) = self.get(location.module()) else {
            let name = match location {
                ModuleAddress::CUT => "[cut]",
                ModuleAddress::OMITTED => "[frames omitted]",
                _ => UNKNOWN_FUNCTION,
            };
            return vec![(NamedFrame::plain(name, ""), None)];
        };
        let address = location.address().into();
        let Some(function) = module.function_at(address) else {
            return vec![(
                NamedFrame::plain(&format!("[{}]", module.name().trim_matches(['[', ']'])), module.name()),
                None,
            )];
        };
        let frames = match self.names.reads_system_debug_info || !is_system_library(module.name()) {
            true => module.frames(&function, address),
            false => vec![Frame { function: names::base_name(&function.name).to_owned(), ..Frame::default() }],
        };
        frames.into_iter().map(|frame| (self.names.of(module.name(), &frame), Some(frame))).collect()
    }
}

impl Targets {
    /// The generated function that the process `pid` has at an address now.
    pub fn generated_function(&self, pid: u32, location: ModuleAddress) -> Option<&GeneratedFunction> {
        Some(self.members.get(pid)?.generated.function_at(location)?.1)
    }

    /// The frames at an address of a stack of the process `pid`, outermost first.
    pub fn named_frames(&self, pid: u32, location: ModuleAddress) -> Vec<NamedFrame> {
        match self.generated_function(pid, location) {
            Some(function) => {
                function.frames().rev().map(|(frame, _)| self.modules.names.of_generated(frame)).collect()
            }
            None => self.modules.named_frames(location).into_iter().rev().map(|(named, _)| named).collect(),
        }
    }
}
