//! The Python functions that samples have run through in one process. The parser reads each from the process's memory.

use std::{collections::BTreeMap, fs::File, ops::Range, os::unix::fs::FileExt};

use rprofd_code::generated::{CodeEvent, python::Interpreter};
use rustc_hash::FxHashSet;

use crate::{process::Process, target::ModuleCache};

/// The most addresses that are looked up for one batch of events, and the most code objects that are followed.
const MAX_LOOKUPS: usize = 1024;
const MAX_OBJECTS: usize = 1 << 17;
/// The most bytes by which a code object is recognised.
const MAX_FINGERPRINT_BYTES: u64 = 64;

struct KnownObject {
    end: u64,
    /// The addresses of the fields by which the object is recognised, and what they held when it was read.
    identifying_fields: Range<u64>,
    fingerprint: Option<Vec<u8>>,
}

pub struct PythonCode {
    pub interpreter: Interpreter,
    memory: Option<File>,
    /// By their start.
    objects: BTreeMap<u64, KnownObject>,
    batch: Option<u64>,
    /// For the present batch: the starts of the objects that are known to be still there, and the addresses that have
    /// been looked up.
    checked: FxHashSet<u64>,
    looked_up: FxHashSet<u64>,
}

fn fingerprint(memory: &File, fields: &Range<u64>) -> Option<Vec<u8>> {
    let mut bytes = vec![0; fields.end.checked_sub(fields.start)?.min(MAX_FINGERPRINT_BYTES) as usize];
    memory.read_exact_at(&mut bytes, fields.start).ok().map(|()| bytes)
}

impl PythonCode {
    pub fn new(interpreter: Interpreter) -> Self {
        let (objects, checked, looked_up) = Default::default();
        Self { interpreter, memory: None, objects, batch: None, checked, looked_up }
    }

    /// Makes sure that the function at `address` is known. Returns the addresses of a known function that has gone from
    /// there, and the lines of one that is new.
    pub fn refresh(
        &mut self,
        process: &Process,
        modules: &mut ModuleCache,
        address: u64,
        batch: u64,
    ) -> (Option<Range<u64>>, Vec<CodeEvent>) {
        if self.batch.replace(batch) != Some(batch) {
            self.checked.clear();
            self.looked_up.clear();
            self.memory = process.memory().ok().filter(|_| modules.caller().authorise(process).is_ok());
        }
        let Some(memory) = &self.memory else { return Default::default() };
        let mut freed = None;
        if let Some((&start, known)) =
            self.objects.range(..=address).next_back().filter(|(_, known)| address < known.end)
        {
            // The memory of a process that has exited cannot be read, and its last samples keep the known names.
            let is_replaced =
                || fingerprint(memory, &known.identifying_fields).is_some_and(|now| Some(now) != known.fingerprint);
            if !self.checked.insert(start) || !is_replaced() {
                return Default::default();
            }
            freed = Some(start..known.end);
            self.objects.remove(&start);
        }
        if self.looked_up.len() == MAX_LOOKUPS || self.objects.len() == MAX_OBJECTS || !self.looked_up.insert(address) {
            return (freed, Vec::new());
        }
        let object = modules.parser().read_python_code(memory, self.interpreter, address).unwrap_or_else(|reason| {
            modules.report_problem(format!("a Python function of process {}: {reason}", process.pid));
            None
        });
        let Some(object) = object.filter(|object| object.addresses.contains(&address)) else {
            return (freed, Vec::new());
        };
        let Range { start, end } = object.addresses;
        while let Some((&old, _)) = self.objects.range(..end).next_back().filter(|(_, known)| known.end > start) {
            self.objects.remove(&old);
        }
        let fingerprint = fingerprint(memory, &object.identifying_fields);
        self.objects.insert(start, KnownObject { end, identifying_fields: object.identifying_fields, fingerprint });
        self.checked.insert(start);
        (freed, object.lines)
    }
}
