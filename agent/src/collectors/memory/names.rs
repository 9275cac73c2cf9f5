//! Numbers the objects and the instructions that samples hit, and puts each in a record when it is new.

use std::collections::HashMap;

use rprofd_code::{Frame, data::Shape, names};
use rprofd_proto::v1::{Memory, memory};
use rprofd_shared::place::Place;
use rustc_hash::FxHashMap;

use crate::target::Library;

/// Further objects of a kind share one name.
const MAX_OBJECTS: usize = 1 << 16;

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub struct Instruction {
    pub place: Place,
    /// Why its sample has no address, or empty.
    pub obstacle: &'static str,
}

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

/// The innermost frame at `place` that is the program's own, or else the innermost.
fn frame_at(library: &Library, place: Place) -> Option<Frame> {
    let (module, address) = (library.get(place.module())?, place.address().into());
    let mut frames = module.frames(&module.function_at(address)?, address);
    let own = frames
        .iter()
        .position(|frame| !module.origins().is_system_or_third_party(&frame.function, frame.file.as_deref()));
    Some(frames.swap_remove(own.unwrap_or(0)))
}

#[derive(Default)]
pub struct Names {
    /// What is still to be sent.
    pub record: Memory,
    objects: HashMap<Object, u32>,
    /// The id of each, and whether it writes.
    codes: FxHashMap<Instruction, (u32, bool)>,
    sites: FxHashMap<Place, String>,
}

impl Names {
    pub fn object(&mut self, mut object: Object) -> u32 {
        if self.objects.len() >= MAX_OBJECTS && !self.objects.contains_key(&object) {
            object = Object::new(object.kind, "(others)");
        }
        let id = self.objects.len() as u32 + 1;
        *self.objects.entry(object).or_insert_with_key(|object| {
            let Object { kind, name, site, shape: Shape { element, element_bytes, dimensions }, bytes } =
                object.clone();
            self.record.objects.push(memory::Object {
                id,
                name,
                kind: kind.into(),
                site,
                element,
                element_bytes,
                dimensions,
                bytes,
            });
            id
        })
    }

    /// Also tells whether it writes.
    pub fn code(&mut self, library: &Library, instruction: Instruction) -> (u32, bool) {
        let id = self.codes.len() as u32 + 1;
        *self.codes.entry(instruction).or_insert_with(|| {
            let Instruction { place, obstacle } = instruction;
            let mut code = memory::Code { id, obstacle: obstacle.to_owned(), ..memory::Code::default() };
            let module = library.get(place.module());
            code.module = module.map_or("", |module| module.name()).to_owned();
            if let Some(Frame { function, file, line, .. }) = frame_at(library, place) {
                (code.function, code.file, code.line) = (names::readable(&function), file.unwrap_or_default(), line);
            }
            let access = module.and_then(|module| module.access_at(place.address().into()));
            let writes = access.as_ref().is_some_and(|access| access.writes);
            (code.mnemonic, code.bytes) = access.map(|access| (access.mnemonic, access.bytes)).unwrap_or_default();
            self.record.codes.push(code);
            (id, writes)
        })
    }

    /// Describes the call whose last byte is at `place`. Empty if that is unknown.
    pub fn site(&mut self, library: &Library, place: Place) -> String {
        let describe =
            |Frame { function, file, line, .. }| match file.as_deref().and_then(|file| file.rsplit('/').next()) {
                Some(file) => format!("{file}:{line}"),
                None => names::readable(&function),
            };
        self.sites.entry(place).or_insert_with(|| frame_at(library, place).map(describe).unwrap_or_default()).clone()
    }
}
