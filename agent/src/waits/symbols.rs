//! Names the frames of the stacks of waits.

use std::{cell::RefCell, rc::Rc};

use rprofd_code::{Frame, generated::Author, runtime::Runtime, system_code::is_system_library};
use rprofd_shared::address::ModuleAddress;
use rustc_hash::FxHashMap;

use crate::target::{ModuleCache, NamedFrame, Targets, UNKNOWN_FUNCTION};

#[derive(Clone, Default, Eq, Hash, PartialEq)]
pub struct Function {
    pub name: String,
    pub module: String,
    pub file: String,
    /// Whether the function is the program's own, as opposed to that of a standard library or a third-party package.
    pub is_in_scope: bool,
}

/// The function and line of each frame at one address, innermost first. There are several where code is inlined.
pub type NamedFrames = Rc<[(Function, u32)]>;

#[derive(Default)]
pub struct Symbols(RefCell<FxHashMap<ModuleAddress, NamedFrames>>);

impl Symbols {
    pub fn frames_at(&self, modules: &ModuleCache, address: ModuleAddress) -> NamedFrames {
        Rc::clone(self.0.borrow_mut().entry(address).or_insert_with(|| symbolise(modules, address)))
    }

    /// Keeps the present names of `frames`, which are generated code, since the process may have gone when they are used.
    /// Under a runtime, code with no name counts as the program's own.
    pub fn remember_generated_code(&self, targets: &Targets, pid: u32, frames: &[ModuleAddress]) {
        let has_runtime = targets.members.get(pid).is_some_and(|member| member.coverage.runtime().is_some());
        for &address in frames {
            let name =
                |(frame, author)| with_scope(targets.modules.names.of_generated(frame), author != Author::Library);
            let frames = match targets.generated_function(pid, address) {
                Some(function) => function.frames().map(name).collect(),
                None => [with_scope(NamedFrame::plain(UNKNOWN_FUNCTION, ""), has_runtime)].into(),
            };
            self.0.borrow_mut().insert(address, frames);
        }
    }
}

fn with_scope(NamedFrame { function, module, file, line }: NamedFrame, is_in_scope: bool) -> (Function, u32) {
    (Function { name: function, module, file, is_in_scope }, line)
}

/// An address in no module is out of scope, since a walk that has lost its way ends in one. So is a runtime's code, if
/// stacks show the code that the runtime runs.
fn symbolise(modules: &ModuleCache, location: ModuleAddress) -> NamedFrames {
    let own_module = modules.get(location.module()).filter(|module| {
        let runs_visible_code =
            matches!(module.runtime(), Some(Runtime::Jvm | Runtime::Node)) || module.python_interpreter().is_some();
        !is_system_library(module.name()) && !runs_visible_code
    });
    let is_in_scope = |frame: Option<Frame>| match (own_module, frame) {
        (Some(module), Some(frame)) => {
            !module.origins().is_system_or_third_party(&frame.function, frame.file.as_deref())
        }
        _ => own_module.is_some(),
    };
    modules.named_frames(location).into_iter().map(|(named, frame)| with_scope(named, is_in_scope(frame))).collect()
}
