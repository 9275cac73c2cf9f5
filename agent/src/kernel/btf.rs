//! Finds where the running kernel keeps the fields that the programs read. aya parses BTF, but hides member offsets.

use rprofd_shared::{arch::THREAD_POINTER_FIELD, task::Offsets};

const STRUCT: u32 = 4;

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

    /// The size of a structure, and three words for each member.
    fn structure(&self, name: &str) -> Option<(u32, &[u32])> {
        let mut rest = self.words.as_slice();
        loop {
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
            if kind == STRUCT && self.is_named(name_at, name) {
                return Some((size, members));
            }
            rest = next;
        }
    }

    fn offset(&self, structure: &str, member: &str) -> Option<u32> {
        let members = self.structure(structure)?.1.as_chunks::<3>().0;
        members.iter().find(|[name_at, ..]| self.is_named(*name_at, member)).map(|[.., bits]| (bits & 0xff_ffff) / 8)
    }
}

pub fn offsets(btf: &[u8]) -> Option<Offsets> {
    let types = Types::parse(btf)?;
    let task = |member: &str| types.offset("task_struct", member);
    Some(Offsets {
        tid: task("pid")?,
        pid: task("tgid")?,
        ptrace: task("ptrace")?,
        blocked: task("blocked")?,
        sighand: task("sighand")?,
        signal: task("signal")?,
        mm: task("mm")?,
        exit_code: task("exit_code")?,
        thread_pointer: task("thread")? + types.offset("thread_struct", THREAD_POINTER_FIELD)?,
        live_threads: types.offset("signal_struct", "live")?,
        actions: types.offset("sighand_struct", "action")?,
        action_size: types.structure("k_sigaction")?.0,
        handler: types.offset("k_sigaction", "sa")? + types.offset("sigaction", "sa_handler")?,
    })
}
