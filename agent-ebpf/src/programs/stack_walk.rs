//! Walks the user stack of the current thread by the unwind rows, and looks each frame up in the selection table.

use core::{ffi::c_void, mem::offset_of};

use aya_ebpf::{btf_maps::PerCpuArray, helpers::generated::bpf_loop, macros::btf_map};
use rprofd_shared::{
    Word,
    address::{MAX_MAPPINGS, Mapping, ModuleAddress},
    arch::GeneralRegisters,
    control::Control,
    event::{MAX_FRAMES, StackFrames, StackSample},
    selection::{FrameClass, instruction_key},
    unwind::{Registers, Rule},
};

use super::{
    arch::UserRegisters,
    events, location_cache, maps, open_calls,
    python_stack::PythonStack,
    task::{current_pid, read_user},
};

/// The most frames that a walk steps through.
const MAX_STEPS: u32 = 2048;
/// A stack that is too deep keeps this many of its innermost frames.
const INNER_FRAMES: usize = 192;
/// Whenever the frames are full, this many of the outermost move up to just after the mark of the omitted ones.
const OUTER_FRAMES: usize = 32;
/// A rule may use any register in this many of the innermost frames. Hand-written code keeps its CFA in a scratch
/// register while it calls subroutines of its own.
const FRAMES_WITH_ALL_REGISTERS: u64 = 2;

/// The state of a walk. It lies in a map because the verifier forgets values there, and so checks a loop's body only once.
#[repr(C)]
pub struct Walk {
    /// The event to send. The frames follow it directly.
    pub sample: StackSample,
    frames: StackFrames,
    registers: Registers,
    /// The registers of the innermost frame.
    sampled_registers: GeneralRegisters,
    /// The number of entries in `frames`.
    depth: Word,
    /// Non-zero once the walk has reached the root of the stack.
    is_whole: Word,
    /// The frame that was last looked up in the selection table.
    last_classified: Word,
    /// The [`FrameClass`] of the whole sample, which is out of scope until a frame decides it.
    class: Word,
    /// The bounds of a binary search, and the key that it looks for.
    low: Word,
    high: Word,
    key: Word,
}

#[btf_map]
static WALK: PerCpuArray<Walk, 1> = PerCpuArray::new();

type LoopBody = extern "C" fn(u64, *mut c_void) -> i64;

/// Calls `body` up to `times` times, until it returns non-zero.
#[inline(always)]
pub fn repeat(times: u32, body: LoopBody) {
    // SAFETY: `body` has the signature that the helper expects, and ignores the context.
    unsafe { bpf_loop(times, body as *mut c_void, core::ptr::null_mut(), 0) };
}

impl Walk {
    #[inline(always)]
    pub fn on_this_cpu() -> Option<&'static mut Self> {
        // SAFETY: the entry belongs to this CPU, and samples do not nest.
        WALK.get_ptr_mut(0).map(|walk| unsafe { &mut *walk })
    }

    /// Walks the stack from `user`.
    #[inline(always)]
    pub fn run(&mut self, user: UserRegisters) {
        self.registers = Registers { ip: user.ip(), sp: user.sp(), bp: user.bp(), bx: user.bx() };
        user.store_all(&mut self.sampled_registers);
        self.depth.set(0);
        self.is_whole.set(0);
        self.last_classified.set(ModuleAddress::UNKNOWN.0);
        self.class.set(FrameClass::OutOfScope as u64);
        if let Some(python) = PythonStack::on_this_cpu() {
            python.read();
        }
        repeat(MAX_STEPS, frame_step);
        if self.is_whole.get() == 0 {
            self.push(ModuleAddress::CUT);
        }
    }

    /// After a walk: the frames, and how many of them were found.
    #[inline(always)]
    pub fn frames(&self) -> (&StackFrames, usize) {
        (&self.frames, self.depth.get() as usize)
    }

    /// Walks the stack from `user`, and sends the sample with its frames.
    #[inline(always)]
    pub fn run_and_send(&mut self, control: &Control, user: UserRegisters) {
        self.run(user);
        events::send_prefix(control, self, offset_of!(Self, frames) + 8 * self.depth.get() as usize, false);
    }

    /// After a walk: what the whole stack means for the experiment under way.
    #[inline(always)]
    pub fn class(&self) -> FrameClass {
        FrameClass::of_entry(self.class.get())
    }

    /// After a walk: the class of the sampled instruction in the [instruction table](rprofd_shared::selection).
    #[inline(always)]
    pub fn class_of_instruction(&self, control: &Control) -> FrameClass {
        self.classify(control, instruction_key(self.frames[0]))
    }

    /// Adds the next outer frame. If there is no room, frames from the middle of the stack are left out.
    #[inline(always)]
    fn push(&mut self, frame: ModuleAddress) {
        if self.depth.get() >= MAX_FRAMES as u64 {
            self.frames[INNER_FRAMES] = ModuleAddress::OMITTED;
            repeat(OUTER_FRAMES as u32, move_outer_frame);
            self.depth.set((INNER_FRAMES + 1 + OUTER_FRAMES) as u64);
        }
        let depth = self.depth.get();
        self.frames[depth as usize % MAX_FRAMES] = frame;
        self.depth.set(depth + 1);
    }

    /// The index of the last entry that is at most `key`, among `len` sorted entries from the index `first` on.
    #[inline(always)]
    fn search(&self, first: u64, len: u64, key: u64, step: LoopBody) -> Option<u64> {
        self.low.set(first);
        self.high.set(first + len);
        self.key.set(key);
        repeat(32, step);
        let after = self.low.get();
        (after > first).then(|| after - 1)
    }

    #[inline(always)]
    fn search_tables(&self, first: u64, len: u64, key: u64) -> Option<u64> {
        maps::table_entry(self.search(first, len, key, bisect_tables)?)
    }

    /// The module address of the instruction at `ip`, and the rule by which to leave its frame.
    #[inline(always)]
    fn locate(&self, ip: u64) -> Option<(ModuleAddress, Rule)> {
        let len = maps::address_space(current_pid())?.len;
        let mapping = mapping(self.search(0, len, ip, bisect_mappings)?).filter(|mapping| ip < mapping.end)?;
        let address = ip.wrapping_sub(mapping.bias) as u32;
        let row = self.search_tables(mapping.first_row.into(), mapping.rows.into(), Rule(u32::MAX).row_from(address));
        Some((ModuleAddress::new(mapping.module as u32, address), row.map_or(Rule::UNKNOWN, |row| Rule(row as u32))))
    }

    #[inline(always)]
    fn classify(&self, control: &Control, address: ModuleAddress) -> FrameClass {
        let len = control.experiment.selection_len.get();
        self.search_tables(0, len, FrameClass::search_key(address)).map_or(FrameClass::OutOfScope, FrameClass::of_entry)
    }

    /// Lets a frame decide the class of the sample. The innermost frame in scope decides, unless the selection is
    /// inclusive, in which case any selected frame does.
    #[inline(always)]
    fn update_class(&self, control: &Control, frame: ModuleAddress) {
        if control.experiment.speedup.get() == 0 || self.class.get() != FrameClass::OutOfScope as u64 {
            return;
        }
        let class = self.classify(control, frame);
        if class == FrameClass::Selected || control.experiment.is_inclusive.get() == 0 {
            self.class.set(class as u64);
        }
    }
}

/// One step of a binary search over the values that `entry` gives. Returns non-zero when the search is over.
#[inline(always)]
fn bisect(entry: impl Fn(u64) -> Option<u64>) -> i64 {
    let Some(walk) = Walk::on_this_cpu() else { return 1 };
    let (low, high) = (walk.low.get(), walk.high.get());
    let middle = (low + high) / 2;
    match entry(middle) {
        Some(_) if low >= high => return 1,
        Some(value) if value <= walk.key.get() => walk.low.set(middle + 1),
        Some(_) => walk.high.set(middle),
        None => return 1,
    }
    0
}

extern "C" fn bisect_tables(_: u64, _: *mut c_void) -> i64 {
    bisect(maps::table_entry)
}

extern "C" fn bisect_mappings(_: u64, _: *mut c_void) -> i64 {
    bisect(|index| Some(mapping(index)?.start))
}

#[inline(always)]
fn mapping(index: u64) -> Option<&'static Mapping> {
    Some(&maps::address_space(current_pid())?.mappings[index as usize % MAX_MAPPINGS])
}

extern "C" fn move_outer_frame(index: u64, _: *mut c_void) -> i64 {
    let Some(walk) = Walk::on_this_cpu() else { return 1 };
    let index = index as usize % OUTER_FRAMES;
    walk.frames[INNER_FRAMES + 1 + index] = walk.frames[MAX_FRAMES - OUTER_FRAMES + index];
    0
}

/// Records the frame that the walk has reached, and steps to its caller. `None` ends the walk.
#[inline(always)]
fn next_frame() -> Option<()> {
    let (control, walk) = (maps::control()?, Walk::on_this_cpu()?);
    let found = location_cache::get_or_insert(walk.registers.ip, || walk.locate(walk.registers.ip));
    // An unknown address may be the trampoline of a return probe, in which case the real return address is tried next.
    if found.is_none()
        && let Some(ip) = open_calls::return_address(walk.registers.sp).map(|ip| ip.wrapping_sub(1))
        && core::mem::replace(&mut walk.registers.ip, ip) != ip
    {
        return Some(());
    }
    let (native_frame, rule) = found.unwrap_or_else(|| (generated_code(walk.registers.ip), Rule::UNKNOWN));
    let other_register =
        |index: usize| (walk.depth.get() < FRAMES_WITH_ALL_REGISTERS).then(|| walk.sampled_registers[index % 16]);
    let caller = rule.step(walk.registers, other_register, read_user);
    // The Python frames that a native frame runs come before it. If the walk ends here, all that are left do.
    let frame = match PythonStack::on_this_cpu()?.take_frame_below(caller.map_or(u64::MAX, |caller| caller.sp)) {
        Some(bytecode) => generated_code(bytecode),
        None => {
            walk.is_whole.set((rule == Rule::OUTERMOST).into());
            walk.registers = caller.unwrap_or_default();
            native_frame
        }
    };
    walk.push(frame);
    // Recursion repeats a frame, which need not be looked up again.
    if walk.last_classified.get() != frame.0 {
        walk.last_classified.set(frame.0);
        walk.update_class(control, frame);
    }
    (walk.registers.sp != 0).then_some(())
}

/// The frame of an instruction or of bytecode that lies in no module.
#[inline(always)]
fn generated_code(ip: u64) -> ModuleAddress {
    maps::address_space(current_pid()).map_or(ModuleAddress::UNKNOWN, |space| ModuleAddress::generated(space.slot, ip))
}

extern "C" fn frame_step(_: u64, _: *mut c_void) -> i64 {
    next_frame().is_none().into()
}
