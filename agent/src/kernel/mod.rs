//! The daemon's side of one recording's eBPF programs. Dropping it, or dying, detaches them all.
//!
//! The programs' shared memory is handed out only in parts, each as a type of its own that does one job.

mod bindings;
mod btf;
mod cgroup_watch;
mod events;
pub mod features;
mod kernel_types;
mod load;
mod progress;
mod ring_growth;
mod seccomp_filters;
mod sizes;
mod syscall_hook;
mod tables;
mod unwind_tables;
mod wait_tables;

use std::{
    marker::PhantomData,
    ops::Deref,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use aya::{
    Ebpf,
    maps::{Map, MapError},
    programs::PerfEvent,
};
use rprofd_shared::control::{CollectorControl, Control};

use self::kernel_types::KernelTypes;
pub use self::{
    bindings::Bindings,
    events::{BATCH, EventRing, RawEvent, Sample},
    load::require_host_pid_namespace,
    progress::ProgressCounters,
    sizes::Demand,
    syscall_hook::SyscallHook,
    tables::Tables,
    unwind_tables::UnwindTables,
    wait_tables::WaitTables,
};
use crate::{
    error::{Attempt, Result},
    sys::shared_memory::SharedMemory,
};

pub type ControlPage = Arc<SharedMemory<Control>>;

pub struct Kernel {
    ebpf: Ebpf,
    kernel_types: KernelTypes,
    control: ControlPage,
    tables: Arc<Tables>,
}

impl Kernel {
    /// All the shared memory, for the core of the daemon. A collector gets only a [`ControlSection`].
    pub fn control(&self) -> &ControlPage {
        &self.control
    }

    pub fn tables(&self) -> &Arc<Tables> {
        &self.tables
    }

    pub fn section<T: CollectorControl>(&self) -> ControlSection<T> {
        ControlSection(Arc::clone(&self.control), PhantomData)
    }

    /// Hands the map with this name to its one owner.
    pub fn take_map<T: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<T> {
        let map = self.ebpf.take_map(name).expect("the embedded object has every map, and each has one owner");
        map.try_into().to("open an eBPF map")
    }

    /// The loaded program with this name, for attaching to a perf event.
    pub fn perf_event_program(&mut self, name: &str) -> Result<OwnedFd> {
        let action = load::loading_action();
        let program: &mut PerfEvent = self.program(name).try_into().to(action)?;
        program.load().to(action)?;
        program.fd().to(action)?.as_fd().try_clone_to_owned().to(action)
    }

    fn program(&mut self, name: &str) -> &mut aya::programs::Program {
        self.ebpf.program_mut(name).expect("the embedded object has every program")
    }
}

/// One collector's part of the shared memory.
pub struct ControlSection<T>(ControlPage, PhantomData<T>);

impl<T: CollectorControl> Deref for ControlSection<T> {
    type Target = T;

    fn deref(&self) -> &T {
        T::within(&self.0)
    }
}
