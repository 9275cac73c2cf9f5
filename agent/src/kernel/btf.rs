//! Finds where the running kernel keeps the fields that the programs read. aya parses BTF, but hides member offsets.

use std::collections::HashSet;

use rprofd_shared::{arch::THREAD_POINTER_FIELD, task::Offsets};

const STRUCT: u32 = 4;
const UNION: u32 = 5;
const TYPEDEF: u32 = 8;
/// The low 24 bits of a member's last word are its offset in bits.
const MAX_OFFSET_BITS: u32 = 0xff_ffff;

#[derive(Clone, Copy)]
struct Type<'a> {
    kind: u32,
    name_at: u32,
    /// For a typedef or a pointer: the id of the type that it refers to.
    size: u32,
    /// For a structure or a union: three words for each member. For a function type: two for each parameter.
    members: &'a [u32],
}

struct Types<'a> {
    words: Vec<u32>,
    strings: &'a [u8],
}

impl<'a> Types<'a> {
    fn parse(btf: &'a [u8]) -> Option<Self> {
        let words =
            |bytes: &[u8]| bytes.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word)).collect::<Vec<u32>>();
        let [_, header_len, types_at, types_len, strings_at, strings_len] = words(btf.get(..24)?)[..] else {
            return None;
        };
        let part = |at: u32, len: u32| btf.get(header_len as usize + at as usize..)?.get(..len as usize);
        Some(Self { words: words(part(types_at, types_len)?), strings: part(strings_at, strings_len)? })
    }

    fn is_named(&self, at: u32, name: &str) -> bool {
        self.strings
            .get(at as usize..)
            .and_then(|text| text.strip_prefix(name.as_bytes()))
            .is_some_and(|rest| rest.starts_with(&[0]))
    }

    /// Every type, in the order of their ids, which count from one.
    fn all(&self) -> impl Iterator<Item = Type<'_>> {
        let mut rest = self.words.as_slice();
        std::iter::from_fn(move || {
            let (&[name_at, info, size], after) = rest.split_first_chunk()?;
            let (kind, count) = (info >> 24 & 0x1f, info as usize & 0xffff);
            // The words that follow each kind of type, by the kernel's BTF documentation.
            let len = match kind {
                1 | 14 | 17 => 1,
                3 => 3,
                4 | 5 | 15 | 19 => 3 * count,
                6 | 13 => 2 * count,
                _ => 0,
            };
            let (members, next) = after.split_at_checked(len)?;
            rest = next;
            Some(Type { kind, name_at, size, members })
        })
    }

    fn by_id(&self, id: u32) -> Option<Type<'_>> {
        self.all().nth((id as usize).checked_sub(1)?)
    }

    /// The number of a tracepoint's arguments. Its type is a pointer to a function, whose first parameter is not one of them.
    fn argument_count(&self, tracepoint: &str) -> Option<usize> {
        let name = format!("btf_trace_{tracepoint}");
        let typedef = self.all().find(|found| found.kind == TYPEDEF && self.is_named(found.name_at, &name))?;
        (self.by_id(self.by_id(typedef.size)?.size)?.members.len() / 2).checked_sub(1)
    }

    fn structure(&self, name: &str) -> Option<Type<'_>> {
        self.all().find(|found| found.kind == STRUCT && self.is_named(found.name_at, name))
    }

    fn offset(&self, structure: &str, member: &str) -> Option<u32> {
        self.offset_in(self.structure(structure)?, member)
    }

    /// The offset of a member, which may lie in an unnamed structure or union.
    fn offset_in(&self, outer: Type, member: &str) -> Option<u32> {
        // Each type is searched once, since a damaged one may contain itself.
        let (mut pending, mut seen) = (vec![(outer, 0)], HashSet::new());
        while let Some((searched, base_bits)) = pending.pop() {
            for &[name_at, id, bits] in searched.members.as_chunks::<3>().0 {
                let bits = Some(base_bits + (bits & MAX_OFFSET_BITS)).filter(|&bits| bits <= MAX_OFFSET_BITS)?;
                if self.is_named(name_at, member) {
                    return Some(bits / 8);
                } else if name_at == 0 && seen.insert(id) {
                    let inner = self.by_id(id).filter(|inner| [STRUCT, UNION].contains(&inner.kind));
                    pending.extend(inner.map(|inner| (inner, bits)));
                }
            }
        }
        None
    }
}

/// The offset of each (structure, member), or `None` for one that the kernel lacks.
pub fn member_offsets(btf: &[u8], members: &[(&str, &str)]) -> Vec<Option<u32>> {
    let Some(types) = Types::parse(btf) else { return vec![None; members.len()] };
    let structures: Vec<Type> = types.all().filter(|found| found.kind == STRUCT).collect();
    let find = |name: &str| structures.iter().find(|found| types.is_named(found.name_at, name));
    members.iter().map(|(structure, member)| types.offset_in(*find(structure)?, member)).collect()
}

/// The name of every type, member, enumerator and function.
pub fn names(btf: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    Types::parse(btf).map_or(&[][..], |types| types.strings).split(|&byte| byte == 0)
}

pub fn offsets(btf: &[u8]) -> Option<Offsets> {
    let types = Types::parse(btf)?;
    let task = |member: &str| types.offset("task_struct", member);
    Some(Offsets {
        tid: task("pid")?,
        pid: task("tgid")?,
        ptrace: task("ptrace")?,
        blocked: task("blocked")?,
        pending: task("pending")? + types.offset("sigpending", "signal")?,
        shared_pending: types.offset("signal_struct", "shared_pending")? + types.offset("sigpending", "signal")?,
        sighand: task("sighand")?,
        signal: task("signal")?,
        mm: task("mm")?,
        exit_code: task("exit_code")?,
        state_at_switch: if types.argument_count("sched_switch")? < 4 { task("__state")? } else { 0 },
        thread_pointer: task("thread")? + types.offset("thread_struct", THREAD_POINTER_FIELD)?,
        live_threads: types.offset("signal_struct", "live")?,
        actions: types.offset("sighand_struct", "action")?,
        action_size: types.structure("k_sigaction")?.size,
        handler: types.offset("k_sigaction", "sa")? + types.offset("sigaction", "sa_handler")?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_found_in_an_unnamed_union_and_a_structure_that_contains_itself_is_searched_once() {
        let outer = [1, STRUCT << 24 | 2, 16, 0, 1, 0, 0, 2, 64];
        let union = [0, UNION << 24 | 1, 8, 3, 0, 32];
        let header = [0, 24, 0, 60, 60, 5];
        let mut btf: Vec<u8> = [&header[..], &outer, &union].concat().into_iter().flat_map(u32::to_ne_bytes).collect();
        btf.extend(b"\0s\0m\0");
        assert_eq!(member_offsets(&btf, &[("s", "m"), ("s", "missing")]), [Some(12), None]);
    }
}
