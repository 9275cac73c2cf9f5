//! A module's data: its globals, and the pointers that lead from its variables to memory elsewhere.

mod frame_table;

use std::{collections::BTreeSet, ops::Range};

use serde::{Deserialize, Serialize};

pub use self::frame_table::FrameRegisters;
pub(crate) use self::frame_table::FrameTable;
use crate::{Module, Symbol};

/// Reads the 64-bit word at an address in the target process.
pub type WordReader<'a> = &'a dyn Fn(u64) -> Option<u64>;

/// The element type and dimensions of an array, or the type of a single value.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Shape {
    /// The name of the element type.
    pub element: String,
    /// The size of one element, or zero if that is unknown.
    pub element_bytes: u64,
    /// The lengths, with the slowest-varying first, as C writes them. A single value has none.
    pub dimensions: Vec<u64>,
}

impl Shape {
    /// The size of the whole array, or `None` if that overflows.
    pub fn bytes(&self) -> Option<u64> {
        self.dimensions.iter().try_fold(self.element_bytes, |bytes, &len| bytes.checked_mul(len))
    }
}

/// A pointer that a variable holds or leads to, with its value in the target process.
#[derive(Debug, Deserialize, Serialize)]
pub struct PointerVariable {
    /// The variable, and the members that lead from it to the pointer.
    pub name: String,
    /// The address in the process that the pointer points to.
    pub address: u64,
    /// The shape of one of the values that the pointer points to.
    pub shape: Shape,
    /// For a pointer to pointers, as in an array of rows: the shape of one value that the inner pointers point to.
    pub row_shape: Option<Shape>,
}

impl Module {
    /// The global variable that contains `address`.
    pub fn global_at(&self, address: u64) -> Option<Symbol<'_>> {
        self.symbols().object_at(address)
    }

    /// The address of the global variable with this linkage name, if exactly one has it.
    pub fn address_of_global(&self, name: &str) -> Option<u64> {
        let mut named = self.symbols().objects().filter(|symbol| symbol.name == name);
        named.next().filter(|_| named.next().is_none()).map(|symbol| symbol.addresses.start)
    }

    /// The addresses of the static variables that `function` accesses as single bytes.
    pub fn static_flags(&self, function: &Symbol) -> BTreeSet<u64> {
        self.body(function).static_flags()
    }

    /// The addresses of the first instruction of `function`, if that only reads a static variable.
    pub fn leading_static_read(&self, function: &Symbol) -> Option<Range<u64>> {
        self.body(function).leading_static_read()
    }

    /// The shape of a global variable, if debug info describes it.
    pub fn shape_of(&self, global: &Symbol) -> Option<Shape> {
        self.query_debug_info(|info| Ok(info.shape_of_global(global.addresses.start)))
    }

    /// The pointers that the module's globals lead to, in a process that has loaded the module with `bias`.
    pub fn global_pointers(&self, bias: u64, read: WordReader) -> Vec<PointerVariable> {
        self.query_debug_info(|info| Ok(info.global_pointers(bias, read)))
    }

    /// Unwinds the stack frame that is executing `address` with `registers`, in a process that has loaded the module
    /// with `bias`. Returns the pointers that the frame's variables lead to if `with_pointers` is set, those of the
    /// innermost inlined call first, and the registers of the caller if there is one.
    pub fn unwind_frame(
        &self,
        registers: &FrameRegisters,
        address: u64,
        bias: u64,
        with_pointers: bool,
        read: WordReader,
    ) -> Option<(Vec<PointerVariable>, Option<FrameRegisters>)> {
        let (cfa, caller) = self.frame_table().unwind(address, registers, read)?;
        let frame = crate::dwarf::StackFrame { address, bias, cfa, registers, read };
        let pointers =
            with_pointers.then(|| self.query_debug_info(|info| Ok(info.local_pointers(self.locations(), &frame))));
        Some((pointers.unwrap_or_default(), caller))
    }
}
