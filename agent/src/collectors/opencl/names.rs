//! Gives ids to the names of calls and commands, and defines each name in the first record that uses it.

use rprofd_proto::v1::{OpenCl, open_cl::Name};

use crate::interner::Interner;

/// The most distinct names. Further kernels share one name.
const MAX_NAMES: usize = 1 << 16;

/// A command type, which is empty for a call, and a name.
type NameKey = (&'static str, String);

pub struct Names {
    ids: Interner<NameKey>,
    /// The name that each id stands for, by the id less one.
    texts: Vec<String>,
    /// The key of the latest lookup. Its buffer is reused, so that looking up a known name allocates nothing.
    lookup_key: NameKey,
}

impl Names {
    pub fn new() -> Self {
        Self { ids: Interner::with_limit(MAX_NAMES), texts: Vec::new(), lookup_key: NameKey::default() }
    }

    /// Returns the id of a name, and defines the name in `record` if it is new. `command_type` is empty for a call.
    pub fn intern(&mut self, command_type: &'static str, name: &[u8], record: &mut OpenCl) -> u32 {
        self.lookup_key.0 = command_type;
        self.lookup_key.1.clear();
        self.lookup_key.1.push_str(&String::from_utf8_lossy(name));
        if let Some(id) = self.ids.get(&self.lookup_key) {
            return id;
        }
        self.ids.intern_bounded(
            self.lookup_key.clone(),
            |_| (command_type, "(others)".to_owned()),
            |id, (_, name)| {
                self.texts.push(name.clone());
                record.names.push(Name { id, name: name.clone(), command_type: command_type.to_owned() });
            },
        )
    }

    /// The name with an id that [`Self::intern`] has returned.
    pub fn text(&self, id: u32) -> &str {
        &self.texts[id as usize - 1]
    }
}
