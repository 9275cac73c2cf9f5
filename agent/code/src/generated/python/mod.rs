//! CPython 3.11 to 3.13, as built for 64-bit processors with the GIL: where the interpreter keeps its frames, and which
//! function and line an address in its bytecode belongs to.

mod code_object;
mod line_table;

use rprofd_shared::python::PythonLayout;
use serde::{Deserialize, Serialize};

pub use self::code_object::{CodeObject, read_code_object};
use crate::Module;

/// From 3.13 on, `_PyRuntime` begins with a table of offsets for debuggers. These are the places of its entries.
const IS_FREE_THREADED_ENTRY: u64 = 16;
const FIRST_INTERPRETER_ENTRY: u64 = 40;
const FIRST_THREAD_ENTRY: u64 = 72;

/// An interpreter of a supported release.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Interpreter {
    minor_version: u8,
    /// The address of the pointer to the main interpreter's state.
    main_interpreter: u64,
    /// The offset in that state of the pointer to the first thread's state.
    first_thread: u64,
    /// The address of `PyCode_Type`.
    code_type: u64,
    /// The address and the size of `_PyRuntime`.
    runtime: u64,
    runtime_len: u64,
}

impl Module {
    /// The CPython interpreter that the module defines, if its release is supported.
    pub fn python_interpreter(&self) -> Option<Interpreter> {
        // The dynamic symbols are quick to search, and an interpreter exports its own for extension modules.
        memchr::memmem::find(&self.elf.section_data(".dynstr").ok()?, b"Py_Version")?;
        let addresses_of = |name: &str| Some(self.symbols().objects().find(|symbol| symbol.name == name)?.addresses);
        let address_of = |name: &str| Some(addresses_of(name)?.start);
        let word_at = |address: u64| {
            Some(u64::from_le_bytes(*self.elf.read_loaded(address..address.checked_add(8)?)?.first_chunk()?))
        };
        let std::ops::Range { start: runtime, end: runtime_end } = addresses_of("_PyRuntime")?;
        let debug_entry = |offset: u64| word_at(runtime.checked_add(offset)?);
        let [_, _, minor_version, 3, ..] = word_at(address_of("Py_Version")?)?.to_le_bytes() else { return None };
        let (first_interpreter, first_thread) = match minor_version {
            11 => (40, 16),
            12 => (40, 72),
            13 if debug_entry(IS_FREE_THREADED_ENTRY)? == 0 => {
                (debug_entry(FIRST_INTERPRETER_ENTRY)?, debug_entry(FIRST_THREAD_ENTRY)?)
            }
            _ => return None,
        };
        // The pointer to the main interpreter follows that to the first.
        let main_interpreter = runtime.wrapping_add(first_interpreter).wrapping_add(8);
        let (code_type, runtime_len) = (address_of("PyCode_Type")?, runtime_end.wrapping_sub(runtime));
        Some(Interpreter { minor_version, main_interpreter, first_thread, code_type, runtime, runtime_len })
    }
}

impl Interpreter {
    /// The interpreter with its addresses in a process that has loaded its module with `bias`.
    pub fn loaded_with(self, bias: u64) -> Self {
        let [main_interpreter, code_type, runtime] =
            [self.main_interpreter, self.code_type, self.runtime].map(|at| at.wrapping_add(bias));
        Self { main_interpreter, code_type, runtime, ..self }
    }

    /// What the stack walk needs in order to follow the interpreter's frames.
    pub fn layout(self) -> PythonLayout {
        let Self { main_interpreter, first_thread, runtime, runtime_len, .. } = self;
        let (thread_id, current_frame, frame_in_call, previous_frame, has_entry_frames) = match self.minor_version {
            11 => (152, 56, 8, 48, 0),
            12 => (136, 56, 0, 8, 1),
            _ => (152, 72, PythonLayout::DIRECT, 8, 1),
        };
        PythonLayout {
            main_interpreter,
            first_thread,
            thread_id,
            current_frame,
            frame_in_call,
            previous_frame,
            has_entry_frames,
            runtime,
            runtime_len,
        }
    }
}
