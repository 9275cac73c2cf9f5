//! Names the frames of stacks for a profile. Different functions of one module get different names.

use std::collections::{HashMap, HashSet};

use rprofd_code::{Frame, FunctionIdentity};
use rprofd_shared::address::ModuleAddress;

use super::{GENERATED_MODULE, Targets};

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

#[derive(Default)]
pub struct FrameNames {
    /// The name of each function, by its module and identity.
    names: HashMap<(String, FunctionIdentity), String>,
    /// The modules and names that are in use.
    taken: HashSet<(String, String)>,
}

impl FrameNames {
    /// The frames at an address of a stack of the process `pid`, outermost first. There are several where code is
    /// inlined. Code in no function is named after its module. The result for generated code can change.
    pub fn at(&mut self, targets: &Targets, pid: u32, location: ModuleAddress) -> Vec<NamedFrame> {
        if let Some((_, function)) = targets.members.get(pid).and_then(|member| member.generated.function_at(location))
        {
            return vec![self.name(GENERATED_MODULE, function.frame.clone())];
        }
        let Some(module) = targets.modules.get(location.module()) else {
            let name = match location {
                ModuleAddress::CUT => "[cut]",
                ModuleAddress::OMITTED => "[frames omitted]",
                _ => "[unknown]",
            };
            return vec![NamedFrame::plain(name, "")];
        };
        let address = location.address().into();
        let Some(function) = module.function_at(address) else {
            return vec![NamedFrame::plain(&format!("[{}]", module.name().trim_matches(['[', ']'])), module.name())];
        };
        module.frames(&function, address).into_iter().rev().map(|frame| self.name(module.name(), frame)).collect()
    }

    /// Gives a function the shortest name that no other function of its module has taken.
    fn name(&mut self, module: &str, frame: Frame) -> NamedFrame {
        let function = self.names.entry((module.to_owned(), frame.identity())).or_insert_with_key(|(_, identity)| {
            let mut names = identity.possible_names().into_iter();
            let free = names.find(|name| self.taken.insert((module.to_owned(), name.clone())));
            free.unwrap_or_else(|| identity.name.clone())
        });
        let file = frame.file.unwrap_or_default();
        NamedFrame { function: function.clone(), module: module.to_owned(), file, line: frame.line }
    }
}
