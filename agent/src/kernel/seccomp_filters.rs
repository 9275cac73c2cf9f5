//! Reads the seccomp filters of a thread out of the kernel. They are used inside the daemon, and reach no client.

use std::io::{ErrorKind, Read};

use aya::programs::Iter;
use rprofd_shared::seccomp::{FilterCopy, MEMBERS};

use super::{
    Kernel,
    load::{loading_action, map_array, set_offsets},
};
use crate::{
    error::{Attempt, Result},
    seccomp::Filter,
};

const ITERATOR: &str = "copy_seccomp_filters";

impl Kernel {
    /// The filters of the thread `tid`. The list is empty if they cannot all be read.
    pub fn seccomp_filters(&mut self, tid: u32) -> Result<Vec<Filter>> {
        let (action, copy) = (loading_action(), map_array::<FilterCopy>(&self.ebpf, "SECCOMP_FILTERS")?);
        let program = self.ebpf.program_mut(ITERATOR).expect("the embedded object has every program");
        let program: &mut Iter = program.try_into().to(action)?;
        // Most targets have no filter, so the program is loaded only now.
        if program.fd().is_err() {
            set_offsets(&copy.offsets, &MEMBERS)?;
            program.load("task", self.kernel_types.get()?).to(action)?;
            self.kernel_types.forget();
        }
        copy.tid.set(tid.into());
        copy.count.set(0);
        let action = "read a seccomp filter";
        let link = program.attach().and_then(|link| program.take_link(link)).to(action)?;
        let mut output = link.into_file().to(action)?;
        // The program writes nothing, and the kernel interrupts the read after each million tasks.
        while output.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {}

        let mut words = copy.instructions.iter().map(|word| word.get());
        let lens = copy.lens.iter().take(copy.count.get() as usize);
        Ok(lens.map(|len| Filter::from_words(words.by_ref().take(len.get() as usize))).collect())
    }
}
