//! The kernel's parsed type information, which is needed only to load a program, and is larger than all else that a
//! small recording holds.

use std::cell::OnceCell;

use aya::Btf;

use super::Kernel;
use crate::{
    error::{Attempt, Result},
    sys::heap,
};

#[derive(Default)]
pub(super) struct KernelTypes(OnceCell<Btf>);

impl KernelTypes {
    /// Parses the types, unless they have been parsed since they were last forgotten.
    pub fn get(&self) -> Result<&Btf> {
        if let Some(types) = self.0.get() {
            return Ok(types);
        }
        let types = Btf::from_sys_fs().to("read the kernel's BTF")?;
        Ok(self.0.get_or_init(|| types))
    }

    pub fn forget(&mut self) {
        self.0.take();
        heap::release_free_memory();
    }
}

impl Kernel {
    /// Frees the kernel's types. Call this once no further program is expected to be loaded.
    pub fn forget_types(&mut self) {
        self.kernel_types.forget();
    }
}
