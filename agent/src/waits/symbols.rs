//! Names the frames of the stacks of waits.

use std::{cell::RefCell, rc::Rc};

use rprofd_code::{Frame, names, system_code::is_system_library};
use rprofd_shared::address::ModuleAddress;
use rustc_hash::FxHashMap;

use crate::target::ModuleCache;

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
}

/// Code without a symbol is named after its module. An address in no module is out of scope, since a walk
/// that has lost its way ends in one.
fn symbolise(modules: &ModuleCache, location: ModuleAddress) -> NamedFrames {
    let Some(module) = modules.get(location.module()) else {
        return [(Function { name: "[unknown]".to_owned(), ..Function::default() }, 0)].into();
    };
    let (address, is_own_module) = (location.address().into(), !is_system_library(module.name()));
    let in_module = |name, file, is_in_scope| Function { name, module: module.name().to_owned(), file, is_in_scope };
    let Some(symbol) = module.function_at(address) else {
        let name = format!("[{}]", module.name().trim_matches(['[', ']']));
        return [(in_module(name, String::new(), is_own_module), 0)].into();
    };
    let name_frame = |Frame { function, arguments, file, line }| {
        let is_in_scope = is_own_module && !module.origins().is_system_or_third_party(&function, file.as_deref());
        let name = names::readable(&function) + &arguments.unwrap_or_default();
        (in_module(name, file.unwrap_or_default(), is_in_scope), line)
    };
    module.frames(&symbol, address).into_iter().map(name_frame).collect()
}
