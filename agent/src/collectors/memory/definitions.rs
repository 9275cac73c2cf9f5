//! Gives ids to the objects and the instructions that samples refer to, and defines each new one in the next record.

use rprofd_code::{Frame, data::Shape};
use rprofd_proto::v1::{Memory, memory};
use rprofd_shared::address::ModuleAddress;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{interner::Interner, target::ModuleCache};

/// Once there are this many objects, all further objects of a kind share one name.
const MAX_OBJECTS: usize = 1 << 16;

// The reasons why a sample has no address which mean that its thread was waiting for no access of the program.
pub const COMPUTING: &str = "not right after an access";
pub const IN_KERNEL: &str = "in the kernel";

/// The instruction that a sample is attributed to.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub struct Instruction {
    pub location: ModuleAddress,
    /// Why the sample has no data address. `None` if it has one.
    pub unresolved_reason: Option<&'static str>,
}

/// A data object, such as a global, a heap block or a stack. The fields are those of [`memory::Object`].
#[derive(Clone, Default, Eq, Hash, PartialEq)]
pub struct Object {
    pub kind: &'static str,
    pub name: String,
    pub site: String,
    pub shape: Shape,
    pub bytes: u64,
}

impl Object {
    pub fn new(kind: &'static str, name: impl Into<String>) -> Self {
        Self { kind, name: name.into(), ..Self::default() }
    }
}

/// Of the inlined frames at `location`, the innermost one in the program's own code, or else the innermost of all.
fn frame_at(modules: &ModuleCache, location: ModuleAddress) -> Option<Frame> {
    let module = modules.get(location.module())?;
    let address = location.address().into();
    let mut frames = module.frames(&module.function_at(address)?, address);
    let in_program = frames
        .iter()
        .position(|frame| !module.origins().is_system_or_third_party(&frame.function, frame.file.as_deref()));
    Some(frames.swap_remove(in_program.unwrap_or(0)))
}

pub struct Definitions {
    /// The definitions and samples that are still to be sent.
    pub record: Memory,
    objects: Interner<Object>,
    /// Each object, by its id less one.
    objects_by_id: Vec<Object>,
    instructions: Interner<Instruction, FxBuildHasher>,
    /// Whether each instruction writes to memory, by its id less one.
    instruction_writes: Vec<bool>,
    site_descriptions: FxHashMap<ModuleAddress, String>,
}

impl Default for Definitions {
    fn default() -> Self {
        Self {
            record: Memory::default(),
            objects: Interner::with_limit(MAX_OBJECTS),
            objects_by_id: Vec::new(),
            instructions: Interner::default(),
            instruction_writes: Vec::new(),
            site_descriptions: FxHashMap::default(),
        }
    }
}

impl Definitions {
    /// Returns the id of `object`.
    pub fn intern_object(&mut self, object: Object) -> u32 {
        let catch_all = |object: Object| Object::new(object.kind, "(others)");
        self.objects.intern_bounded(object, catch_all, |id, object| {
            self.objects_by_id.push(object.clone());
            let Object { kind, name, site, shape, bytes } = object.clone();
            let Shape { element, element_bytes, dimensions } = shape;
            let kind = kind.to_owned();
            self.record.objects.push(memory::Object {
                id,
                name,
                kind,
                site,
                element,
                element_bytes,
                dimensions,
                bytes,
            });
        })
    }

    pub fn object(&self, id: u32) -> &Object {
        &self.objects_by_id[id as usize - 1]
    }

    /// Returns the id of `instruction`, and whether the instruction writes to memory.
    pub fn intern_instruction(&mut self, modules: &ModuleCache, instruction: Instruction) -> (u32, bool) {
        let id = self.instructions.intern(instruction, |id, &Instruction { location, unresolved_reason }| {
            let obstacle = unresolved_reason.unwrap_or_default().to_owned();
            let is_no_access = matches!(unresolved_reason, Some(COMPUTING | IN_KERNEL));
            let mut code = memory::Code { id, obstacle, is_no_access, ..memory::Code::default() };
            let module = modules.get(location.module());
            code.module = module.map_or("", |module| module.name()).to_owned();
            if let Some(frame) = frame_at(modules, location) {
                code.function = frame.readable();
                code.file = frame.file.unwrap_or_default();
                code.line = frame.line;
            }
            let access = module.and_then(|module| module.access_at(location.address().into()));
            self.instruction_writes.push(access.as_ref().is_some_and(|access| access.writes));
            if let Some(access) = access {
                code.mnemonic = access.mnemonic;
                code.bytes = access.bytes;
            }
            code.is_unoptimised = unresolved_reason.is_none()
                && module.is_some_and(|module| module.is_unoptimised_at(location.address().into()));
            self.record.codes.push(code);
        });
        (id, self.instruction_writes[id as usize - 1])
    }

    /// Describes an allocation site as `file:line`, or else by its function. `site` is the last byte of the call
    /// instruction. The result is empty if the site or its function is unknown.
    pub fn describe_site(&mut self, modules: &ModuleCache, site: Option<ModuleAddress>) -> String {
        let Some(site) = site else { return String::new() };
        let describe = |frame: Frame| match frame.file.as_deref().and_then(|path| path.rsplit('/').next()) {
            Some(file) => format!("{file}:{}", frame.line),
            None => frame.readable(),
        };
        let description = self.site_descriptions.entry(site);
        description.or_insert_with(|| frame_at(modules, site).map(describe).unwrap_or_default()).clone()
    }
}
