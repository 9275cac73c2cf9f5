//! Finds the one-byte static variables that a function uses.

use std::collections::BTreeSet;

use super::{Body, instruction::static_operand};

impl Body {
    /// The addresses of the static variables that the function accesses as single bytes.
    pub fn static_flags(&self) -> BTreeSet<u64> {
        self.instructions.iter().filter_map(|instruction| static_operand(instruction, 1)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_told_from_a_pointer() {
        // cmp qword [0x208], 0; cmp byte [0x30f], 0
        let code = b"\x48\x83\x3d\x00\x01\x00\x00\x00\x80\x3d\x00\x02\x00\x00\x00";
        assert_eq!(Body::decode(0x100, code).static_flags(), BTreeSet::from([0x30f]));
    }
}
