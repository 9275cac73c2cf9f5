//! The parts of the code's time that are candidates of their own: its waits, and its time in each syscall.

use rprofd_proto::v1::{self, candidate::Resource};
use rprofd_shared::selection::TimeFilter;
use syscalls::Sysno;

/// In each variant, `code` is the id of the candidate for the function or line. With no `code`, the part is that of the
/// stacks which have no frame in scope.
#[derive(Clone, Eq, Hash, PartialEq)]
pub enum Part {
    Waits {
        code: u32,
    },
    /// The waits in one syscall, on stacks with no frame in scope.
    WaitsOutOfScope {
        syscall: Sysno,
    },
    /// The CPU time in one syscall.
    Syscall {
        code: Option<u32>,
        syscall: Sysno,
    },
    /// The time from each request to a server until its reply. `peer` is the kernel's id of the server's `address`.
    Replies {
        peer: u64,
        address: String,
    },
}

pub fn in_syscall(filter: TimeFilter, syscall: Sysno) -> TimeFilter {
    filter.in_syscall(syscall.id() as u16)
}

impl Part {
    pub fn code(&self) -> Option<u32> {
        match *self {
            Self::Waits { code } => Some(code),
            Self::Syscall { code, .. } => code,
            Self::WaitsOutOfScope { .. } | Self::Replies { .. } => None,
        }
    }

    pub fn filter(&self) -> TimeFilter {
        let waits = TimeFilter::OWN_WAITS.with(TimeFilter::NOT_FOR_CLIENTS);
        match *self {
            Self::Waits { .. } => waits,
            Self::WaitsOutOfScope { syscall } => in_syscall(waits.with(TimeFilter::OUT_OF_SCOPE), syscall),
            Self::Syscall { code: Some(_), syscall } => in_syscall(TimeFilter::KERNEL, syscall),
            Self::Syscall { code: None, syscall } => {
                in_syscall(TimeFilter::KERNEL.with(TimeFilter::OUT_OF_SCOPE), syscall)
            }
            Self::Replies { .. } => TimeFilter::REPLIES,
        }
    }

    /// The part's record, with no id. `code` is the record of [`Self::code`], if there is any.
    pub fn to_record(&self, code: Option<&v1::Candidate>) -> v1::Candidate {
        let mut record = code.cloned().unwrap_or_default();
        let named_caller = std::mem::take(&mut record.named_caller);
        let whole = std::mem::take(&mut record.name);
        let (place, preposition) = if named_caller.is_empty() { (&whole, "in") } else { (&named_caller, "under") };
        let (resource, name, bare, syscall) = match self {
            Self::Waits { .. } => (Resource::Wait, format!("the wait {preposition} {place}"), &*whole, None),
            Self::WaitsOutOfScope { syscall } => {
                (Resource::Wait, format!("the wait in the {syscall} syscall"), syscall.name(), Some(syscall))
            }
            Self::Syscall { code: Some(_), syscall } => {
                (Resource::Syscall, format!("the {syscall} syscall under {place}"), &*whole, Some(syscall))
            }
            Self::Syscall { code: None, syscall } => {
                (Resource::Syscall, format!("the {syscall} syscall"), syscall.name(), Some(syscall))
            }
            Self::Replies { address, .. } => {
                (Resource::Wait, format!("the wait for replies from {address}"), &**address, None)
            }
        };
        let syscall = syscall.map_or_else(String::new, |syscall| syscall.name().to_owned());
        v1::Candidate { resource: resource.into(), name, code: bare.to_owned(), syscall, ..record }
    }
}
