//! The programs that follow waits, and the tables that they fill.

use std::{fs, io::Read, sync::Arc};

use aya::{
    maps::{HashMap, Map, MapData},
    programs::{BtfTracePoint, Iter},
};
use rprofd_shared::{
    address::{AddressSpace, ModuleAddress},
    unwind::Rule,
    wait::{Field, ThreadWait, WaitControl, WaitKey, WaitSum},
};

use super::{
    ControlSection, Kernel, Tables, btf,
    load::{KERNEL_TYPES, descriptor, loading_action},
};
use crate::{
    error::{Attempt, Result},
    sys::bpf_map::drain_hash_map,
};

/// Each program with its tracepoint.
const TRACEPOINTS: [(&str, &str); 2] = [("waits_waking", "sched_waking"), ("waits_switch", "sched_switch")];
/// The programs that time replies. The start of a request is attached last, so that every request sees its end.
const REPLY_TRACEPOINTS: [(&str, &str); 3] = [
    ("replies_arrive", "sk_data_ready"),
    ("replies_receive", "sock_recv_length"),
    ("replies_send", "sock_send_length"),
];
const ITERATOR: &str = "waits_at_start";

pub struct WaitTables {
    pub control: ControlSection<WaitControl>,
    sums: [MapData; 2],
    threads: HashMap<MapData, u32, ThreadWait>,
    stack_ids: HashMap<MapData, u64, u8>,
    address_spaces: HashMap<MapData, u32, AddressSpace>,
    unwind_rows: Arc<Tables>,
}

fn attach_all(kernel: &mut Kernel, tracepoints: &[(&str, &str)]) -> Result<()> {
    for (name, tracepoint) in tracepoints {
        let program = kernel.ebpf.program_mut(name).expect("the embedded object has every program");
        let program: &mut BtfTracePoint = program.try_into().to(loading_action())?;
        program.load(tracepoint, kernel.kernel_types.get()?).to(loading_action())?;
        program.attach().to("attach to a tracepoint")?;
    }
    Ok(())
}

impl WaitTables {
    /// Attaches the programs, which do nothing until [`Self::start`]. Call this before [`super::UnwindTables::new`].
    pub fn new(kernel: &mut Kernel) -> Result<Self> {
        let (action, control) = (loading_action(), kernel.section::<WaitControl>());
        let offsets = btf::member_offsets(&fs::read(KERNEL_TYPES).to("read the kernel's BTF")?, Field::NAMES);
        for (word, offset) in control.offsets.iter().zip(offsets) {
            word.set(offset.map_or(Field::MISSING, u64::from));
        }
        attach_all(kernel, &TRACEPOINTS)?;
        let program = kernel.ebpf.program_mut(ITERATOR).expect("the embedded object has every program");
        <&mut Iter>::try_from(program).to(action)?.load("task", kernel.kernel_types.get()?).to(action)?;

        let share = |name: &str| {
            let map = kernel.ebpf.map(name).and_then(descriptor).expect("the embedded object has every map");
            MapData::from_fd(map.try_clone_to_owned().to(action)?).to(action)
        };
        Ok(Self {
            control,
            sums: [share("WAIT_SUMS_0")?, share("WAIT_SUMS_1")?],
            address_spaces: Map::HashMap(share("ADDRESS_SPACES")?).try_into().to(action)?,
            threads: kernel.take_map("THREAD_WAITS")?,
            stack_ids: kernel.take_map("WAIT_STACKS")?,
            unwind_rows: Arc::clone(kernel.tables()),
        })
    }

    /// Follows waits from now on.
    pub fn start(&self) {
        self.control.is_enabled.set(1);
    }

    /// Times the replies to requests from now on.
    pub fn follow_replies(kernel: &mut Kernel) -> Result<()> {
        let attached = attach_all(kernel, &REPLY_TRACEPOINTS);
        kernel.forget_types();
        attached
    }

    /// Opens a wait for each recorded thread that is blocked and has none.
    pub fn open_initial_waits(kernel: &mut Kernel) -> Result<()> {
        let action = "list the blocked threads";
        let program: &mut Iter = kernel.program(ITERATOR).try_into().to(action)?;
        let link = program.attach().and_then(|link| program.take_link(link)).to(action)?;
        let mut output = link.into_file().to(action)?;
        loop {
            // The program writes nothing, and the kernel interrupts the read after each million tasks.
            match output.read(&mut [0]) {
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                result => return result.map(drop).to(action),
            }
        }
    }

    /// Has the programs add to the other table of sums.
    pub fn swap_sums(&self) {
        self.control.table.set(self.control.table.get() ^ 1);
    }

    /// Empties the table of sums that the programs are not adding to.
    pub fn take_sums(&self) -> Result<Vec<(WaitKey, WaitSum)>> {
        let table = &self.sums[usize::from(self.control.table.get() == 0)];
        drain_hash_map(table).to("read the sums of waits")
    }

    /// The waits that have not ended, each with its thread's id.
    pub fn open_waits(&self) -> Vec<(u32, ThreadWait)> {
        // The listing starts again whenever the thread that it has reached exits.
        let all: std::collections::BTreeMap<u32, ThreadWait> = self.threads.iter().flatten().collect();
        all.into_iter().filter(|(_, wait)| wait.since != 0).collect()
    }

    pub fn wait_of(&self, tid: u32) -> Option<ThreadWait> {
        self.threads.get(&tid, 0).ok()
    }

    /// Has the programs send the stack with this id again when they next meet it.
    pub fn forget_stack(&mut self, id: u64) {
        let _ = self.stack_ids.remove(&id);
    }

    pub fn address_space(&self, pid: u32) -> Option<AddressSpace> {
        self.address_spaces.get(&pid, 0).ok()
    }

    /// The module address of the instruction at `ip` and the rule by which to leave its frame, as the programs find them.
    pub fn locate(&self, space: &AddressSpace, ip: u64) -> Option<(ModuleAddress, Rule)> {
        let mut mappings = space.mappings.iter().take(space.len as usize);
        let mapping = mappings.find(|mapping| (mapping.start..mapping.end).contains(&ip))?;
        let address = ip.wrapping_sub(mapping.bias) as u32;
        let key = Rule(u32::MAX).row_from(address);
        let row = self.unwind_rows.search(mapping.first_row as usize, mapping.rows as usize, key);
        let rule = row.map_or(Rule::UNKNOWN, |row| Rule(row as u32));
        Some((ModuleAddress::new(mapping.module as u32, address), rule))
    }
}
