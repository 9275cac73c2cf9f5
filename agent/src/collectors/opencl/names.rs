//! Numbers the names of calls and commands, and puts each in a record when it is new.

use std::collections::HashMap;

use rprofd_proto::v1::{OpenCl, open_cl::Name};

/// Further kernels share one name.
const MAX_NAMES: u32 = 1 << 16;

#[derive(Default)]
pub struct Names {
    by_type: HashMap<&'static str, HashMap<String, u32>>,
    len: u32,
}

impl Names {
    /// A call has no `command_type`.
    pub fn number(&mut self, command_type: &'static str, name: &str, record: &mut OpenCl) -> u32 {
        let known = self.by_type.entry(command_type).or_default();
        let name = if self.len < MAX_NAMES || known.contains_key(name) { name } else { "(others)" };
        if let Some(&id) = known.get(name) {
            return id;
        }
        self.len += 1;
        known.insert(name.to_owned(), self.len);
        record.names.push(Name { id: self.len, name: name.to_owned(), command_type: command_type.to_owned() });
        self.len
    }
}
