//! What the sample collector and the timer sample agree on.

use crate::{
    Word,
    control::{CollectorControl, Control},
};

#[repr(C)]
pub struct SampleControl {
    /// Non-zero if a sample that interrupts the kernel also reports the kernel's frames.
    pub wants_kernel_stacks: Word,
}

impl CollectorControl for SampleControl {
    fn within(control: &Control) -> &Self {
        &control.sample
    }
}
