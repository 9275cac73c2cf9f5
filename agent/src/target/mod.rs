//! The processes of a recording, and the code that they have mapped.

mod frame_names;
mod generated;
mod members;
mod module_cache;
mod view_names;

use std::sync::Arc;

pub use self::{
    frame_names::{NamedFrame, UNKNOWN_FUNCTION},
    generated::{CodeChange, GENERATED_MODULE},
    members::{MAX_GENERATED_NAME_BYTES, Member, Members},
    module_cache::{CodeMapping, ModuleCache},
    view_names::{ViewSites, view_name},
};
use crate::trust::Caller;

/// All that is known of a recording's targets. Collectors only read it.
pub struct Targets {
    pub members: Members,
    pub modules: ModuleCache,
    /// The user who is recording. Authorise a process again before touching its memory.
    pub caller: Arc<Caller>,
}
