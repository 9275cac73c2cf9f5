//! Offers data objects as candidates for causal experiments, and tells the eBPF sampler which samples access the selected
//! one.
//!
//! The timer samples show which objects each instruction accesses. An instruction that keeps to one object is selected
//! as a whole. For any other, the sampler computes the address from the registers, and looks it up in the object's blocks.

use std::{cell::RefCell, collections::HashMap, ops::Range, rc::Rc};

use aya::maps::{self, MapData};
use rprofd_code::access::Access;
use rprofd_proto::v1::candidate::Resource;
use rprofd_shared::{
    event::MemorySample,
    memory::{AccessRule, InstructionKey, MAX_ACCESS_RULES, MAX_SELECTED_BLOCKS, MemoryControl},
};
use zerocopy::transmute;

use super::definitions;
use crate::{
    collector::{OfferKind, Offerer, Setup},
    error::Result,
    kernel::ControlSection,
    output::Sink,
};

/// `data:OBJECT` selects the accesses to an object.
pub static OFFERS: OfferKind = OfferKind { prefix: "data", resource: Resource::Data };

/// An instruction keeps to one object if no more than one of this many samples has accessed another.
const STRAY_SAMPLE_RATIO: u64 = 20;
/// The most objects that are counted for one instruction.
const MAX_OBJECTS_PER_INSTRUCTION: usize = 64;
/// The user is warned if experiments cannot speed up this share of an object's time.
const MAX_MISSED_SHARE: f64 = 0.2;
/// An object with fewer samples than this gets no such warning.
const MIN_SAMPLES_FOR_WARNING: u64 = 50;

/// What a timer sample adds to a memory sample.
#[derive(Clone, Copy, Debug)]
pub struct TimedAccess {
    /// The instruction at which the thread was interrupted.
    pub instruction: InstructionKey,
    /// How the address follows from the registers there. The rule names no object yet.
    pub rule: AccessRule,
    pub cpu_ns: u64,
}

impl TimedAccess {
    /// `access` is the one behind `sample`, in a module that is loaded with `bias`.
    pub fn new(sample: &MemorySample, access: &Access, bias: u64) -> Option<Self> {
        let (constant, factors) = access.linear_formula(bias)?;
        let rule = AccessRule { constant, factors: factors.map(|factor| factor as i8), ..AccessRule::default() };
        let instruction = InstructionKey { pid: sample.header.pid.into(), ip: sample.ip };
        Some(Self { instruction, rule, cpu_ns: sample.cpu_ns.into() })
    }
}

#[derive(Default)]
struct Instruction {
    /// By object.
    samples: HashMap<u32, u64>,
    /// The rule that the kernel has.
    rule: AccessRule,
}

#[derive(Default)]
struct Object {
    /// Counts from one.
    id: u32,
    /// The blocks that were sampled last, each with its process. The latest comes last.
    blocks: Vec<(u32, Range<u64>)>,
    samples: u64,
    /// The samples that an experiment on the object would not have recognised.
    missed: u64,
}

/// By name.
type Objects = HashMap<String, Object>;

pub struct ObjectSpeedups {
    offerer: Offerer,
    rules: maps::HashMap<MapData, [u64; 2], [u64; 5]>,
    instructions: HashMap<InstructionKey, Instruction>,
    objects: Rc<RefCell<Objects>>,
    /// Whether stacks and whole mappings are offered too. They are only if the user names what to select.
    offers_unnamed: bool,
}

/// Has the sampler credit the accesses to the object with this `name`, or to none.
fn select(control: &MemoryControl, objects: &Objects, name: Option<&str>) {
    control.selected_object.set(0);
    let Some(object) = name.and_then(|name| objects.get(name)) else { return };
    let blocks = object.blocks.iter().cloned().chain(std::iter::repeat((0, 0..0)));
    for (slot, (pid, range)) in control.selected_blocks.iter().zip(blocks) {
        slot.pid.set(pid.into());
        slot.start.set(range.start);
        slot.len.set(range.end - range.start);
    }
    control.selected_object.set(object.id.into());
}

impl Object {
    /// Notes an access at `address` in `block`, and tells whether the block was known.
    fn note_block(&mut self, pid: u32, block: Range<u64>, address: u64) -> bool {
        let known = self.blocks.iter().position(|(owner, range)| *owner == pid && range.start == block.start);
        let known_end = known.map_or(0, |position| self.blocks.remove(position).1.end);
        if self.blocks.len() == MAX_SELECTED_BLOCKS {
            self.blocks.remove(0);
        }
        self.blocks.push((pid, block.start..block.end.max(known_end).max(address.saturating_add(1))));
        known.is_some()
    }
}

impl Instruction {
    /// Counts a sample of `object`, and returns the rule that follows from all samples.
    fn add_sample(&mut self, object: u32, formula: AccessRule) -> AccessRule {
        if self.samples.len() < MAX_OBJECTS_PER_INSTRUCTION || self.samples.contains_key(&object) {
            *self.samples.entry(object).or_default() += 1;
        }
        let total: u64 = self.samples.values().sum();
        let usual = self.samples.iter().find(|(_, samples)| (total - **samples) * STRAY_SAMPLE_RATIO <= total);
        let possible_objects = self.rule.possible_objects | AccessRule::bit_of(object.into());
        AccessRule { only_object: usual.map_or(0, |(&object, _)| object.into()), possible_objects, ..formula }
    }
}

impl ObjectSpeedups {
    /// `None` if no experiment can be on an object.
    pub fn new(setup: &mut Setup) -> Result<Option<Self>> {
        let Some(offerer) = setup.offerer(&OFFERS) else { return Ok(None) };
        let objects = Rc::<RefCell<Objects>>::default();
        let (control, known): (ControlSection<MemoryControl>, _) = (setup.control(), Rc::clone(&objects));
        offerer.on_speedup(move |name| select(&control, &known.borrow(), name));
        let (rules, offers_unnamed) = (setup.take_map("ACCESS_RULES")?, OFFERS.is_selected_by(setup.request));
        Ok(Some(Self { offerer, rules, instructions: HashMap::new(), objects, offers_unnamed }))
    }

    /// Takes in a sample at `address`, which lies in a block of `object` that begins at `base`.
    pub fn add_sample(&mut self, access: &TimedAccess, object: &definitions::Object, base: u64, address: u64) {
        let definitions::Object { kind, name, bytes, .. } = object;
        let block = base..base.saturating_add(*bytes);
        let objects = &mut *self.objects.borrow_mut();
        let id = objects.len() as u32 + 1;
        let object = objects.entry(name.to_owned()).or_insert_with(|| Object { id, ..Object::default() });
        let id = object.id;
        let is_known_block = object.note_block(access.instruction.pid as u32, block, address);
        let mut is_recognised = false;
        if self.instructions.len() < MAX_ACCESS_RULES || self.instructions.contains_key(&access.instruction) {
            let instruction = self.instructions.entry(access.instruction).or_default();
            let rule = instruction.add_sample(id, access.rule);
            let key: [u64; 2] = transmute!(access.instruction);
            let value: [u64; 5] = transmute!(rule);
            if rule != instruction.rule && self.rules.insert(key, value, 0).is_ok() {
                instruction.rule = rule;
            }
            is_recognised = rule.only_object == u64::from(id) || (rule.only_object == 0 && is_known_block);
        }
        if self.offers_unnamed || !matches!(*kind, "stack" | "mapping") {
            object.samples += 1;
            object.missed += u64::from(!is_recognised);
            self.offerer.add_time(name, access.cpu_ns);
        }
    }

    /// Forgets the instructions of a program that has ended, since the next may have others at their addresses.
    pub fn forget_process(&mut self, pid: u32) {
        for (key, _) in self.instructions.extract_if(|key, _| key.pid == u64::from(pid)) {
            let _ = self.rules.remove(&transmute!(key));
        }
    }

    /// Warns of each object whose accesses the experiments could speed up only in part.
    pub fn warn_of_missed_accesses(&self, sink: &mut Sink) {
        for (name, Object { samples, missed, .. }) in self.objects.borrow().iter() {
            let share = *missed as f64 / *samples as f64;
            if *samples >= MIN_SAMPLES_FOR_WARNING && share > MAX_MISSED_SHARE {
                let message = format!(
                    "the gains of data:{name} are too low: {:.0}% of its time is in code that accesses other objects too, \
                     and the object has too many blocks to tell those accesses apart",
                    100.0 * share
                );
                sink.warn("data_partly_tested", message);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instruction_keeps_to_its_object_despite_a_stray_sample() {
        let mut instruction = Instruction::default();
        let mut only_object_after = |object, samples| {
            (0..samples).map(|_| instruction.add_sample(object, AccessRule::default()).only_object).last()
        };
        assert_eq!([only_object_after(1, 40), only_object_after(2, 1), only_object_after(2, 9)], [1, 1, 0].map(Some));
    }
}
