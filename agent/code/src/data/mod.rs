//! A module's data: its globals, and the pointers that lead from its variables to memory elsewhere.

mod callers;

use serde::{Deserialize, Serialize};

pub use self::callers::FrameRegisters;
pub(crate) use self::callers::FrameTable;
use crate::{Module, Symbol};

/// Reads a word of the target.
pub type Reader<'a> = &'a dyn Fn(u64) -> Option<u64>;

/// What an array is made of.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Shape {
    pub element: String,
    /// Zero if unknown.
    pub element_bytes: u64,
    /// The slowest first, as C writes them. Empty for a single element.
    pub dimensions: Vec<u64>,
}

impl Shape {
    /// `None` if that is too large to count.
    pub fn bytes(&self) -> Option<u64> {
        self.dimensions.iter().try_fold(self.element_bytes, |bytes, &len| bytes.checked_mul(len))
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Pointer {
    /// The variable, and the members that lead from it to the pointer.
    pub name: String,
    pub address: u64,
    /// Of one of the things that it points to.
    pub shape: Shape,
    /// If those are pointers again: of what they point to.
    pub rows: Option<Shape>,
}

impl Module {
    /// The global around `address`.
    pub fn global_at(&self, address: u64) -> Option<Symbol<'_>> {
        self.symbols().object_at(address)
    }

    pub fn shape_of(&self, global: &Symbol) -> Option<Shape> {
        self.ask(|info| Ok(info.shape_of_global(global.addresses.start)))
    }

    /// The pointers in its globals, in a process that has it at `bias`.
    pub fn global_pointers(&self, bias: u64, read: Reader) -> Vec<Pointer> {
        self.ask(|info| Ok(info.global_pointers(bias, read)))
    }

    /// For the frame that is at `address` with `registers`: the pointers in its variables if they are `wanted`, those of
    /// the innermost inlined call first, and the registers of its caller.
    pub fn examine_frame(
        &self,
        registers: &FrameRegisters,
        address: u64,
        bias: u64,
        wanted: bool,
        read: Reader,
    ) -> Option<(Vec<Pointer>, Option<FrameRegisters>)> {
        let (top, caller) = self.frame_table().step(address, registers, read)?;
        let frame = crate::dwarf::Activation { address, bias, top, registers, read };
        let pointers = wanted.then(|| self.ask(|info| Ok(info.frame_pointers(self.locations(), &frame))));
        Some((pointers.unwrap_or_default(), caller))
    }
}
