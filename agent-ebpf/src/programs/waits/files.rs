//! The open file behind a descriptor. Each distinct path or socket address is sent to the daemon once, with an id.

use aya_ebpf::{bindings::BPF_ANY, btf_maps::HashMap, macros::btf_map};
use rprofd_shared::{
    control::Control,
    event::WaitObject,
    wait::{Field, MAX_WAIT_OBJECTS, mix},
};

use super::kernel_memory::Pointer;
use crate::programs::{events, maps::NO_PREALLOC, task::Task};

/// The ids of the objects that the daemon has been sent.
#[btf_map]
static WAIT_OBJECTS: HashMap<u64, u8, MAX_WAIT_OBJECTS, NO_PREALLOC> = HashMap::new();

/// Sends the object with this id, unless the daemon has it. Returns the id, or zero if there is no room.
#[inline(always)]
pub fn announce(control: &Control, id: u64, fill: impl FnOnce(&mut WaitObject)) -> u64 {
    if WAIT_OBJECTS.get_ptr(id).is_some() {
        return id;
    }
    if WAIT_OBJECTS.insert(id, 0, BPF_ANY.into()).is_ok() {
        let mut is_sent = false;
        events::send_in_place(control, |event: &mut WaitObject| {
            (event.header, event.id) = (events::header::<WaitObject>(), id);
            fill(event);
            is_sent = true;
        });
        if is_sent {
            return id;
        }
        let _ = WAIT_OBJECTS.remove(id);
    }
    control.waits.lost_objects.add(1);
    0
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum FileKind {
    Socket,
    Pipe,
    /// A regular file, a folder or a block device.
    Stored,
    /// An eventfd, a timerfd, a signalfd or the like.
    Event,
    Other,
}

/// The kernel's `struct file`.
#[derive(Clone, Copy)]
pub struct File(pub Pointer);

impl File {
    #[inline(always)]
    pub fn of_descriptor(control: &Control, task: Task, descriptor: u32) -> Option<Self> {
        let table = Pointer::from(task.0).follow(control, Field::TaskFiles)?.follow(control, Field::FilesTable)?;
        if descriptor >= table.read::<u32>(control, Field::TableLength)? {
            return None;
        }
        let slot = Pointer(table.follow(control, Field::TableFiles)?.0 + 8 * u64::from(descriptor));
        slot.load().filter(|&file| file != 0).map(|file| Self(Pointer(file)))
    }

    #[inline(always)]
    pub fn kind(self, control: &Control) -> Option<FileKind> {
        let mode = self.0.follow(control, Field::FileInode)?.read::<u16>(control, Field::InodeMode)?;
        // The file types of `stat`. A file with no inode of its own has none, or passes for a regular file.
        Some(match mode >> 12 {
            0o14 => FileKind::Socket,
            0o01 => FileKind::Pipe,
            0o00 => FileKind::Event,
            0o10 if !self.has_folder(control)? => FileKind::Event,
            0o04 | 0o06 | 0o10 => FileKind::Stored,
            _ => FileKind::Other,
        })
    }

    #[inline(always)]
    fn entry(self, control: &Control) -> Option<Pointer> {
        self.0.member(control, Field::FilePath).follow(control, Field::PathEntry)
    }

    #[inline(always)]
    fn has_folder(self, control: &Control) -> Option<bool> {
        let entry = self.entry(control)?;
        Some(entry.follow(control, Field::EntryParent)? != entry)
    }

    /// The id of the file's path, or zero.
    #[inline(never)]
    pub fn path_id(self, control: &Control) -> u64 {
        let Some(entry) = self.entry(control) else { return 0 };
        let name_hash = entry.member(control, Field::EntryName).read(control, Field::NameHash).unwrap_or(0);
        announce(control, mix(mix(1, entry.0), name_hash), |object| {
            object.kind = WaitObject::PATH_TAIL;
            let mount = self.0.member(control, Field::FilePath).follow(control, Field::PathMount);
            let mut position = [entry, mount.unwrap_or(Pointer(0))];
            object.detail = 0;
            for name in &mut object.names {
                object.detail += 1;
                if !step_to_parent(control, &mut position, name) {
                    object.kind = WaitObject::PATH;
                    break;
                }
            }
        })
    }
}

/// Moves a directory entry and its mount one step towards the root, and copies the name that is passed. The name is empty
/// for a step out of a mount. Returns false if there is no further step.
#[inline(never)]
fn step_to_parent(control: &Control, [entry, mount]: &mut [Pointer; 2], name: &mut [u8; WaitObject::NAME_LEN]) -> bool {
    let follow = |from: Pointer, field: Field| Pointer(from.read(control, field).unwrap_or(0));
    name[0] = 0;
    if follow(*mount, Field::MountRoot) == *entry {
        let inner = mount.container(control, Field::MountPublicPart);
        let outer = follow(inner, Field::MountParent);
        (*entry, *mount) = (follow(inner, Field::MountPoint), outer.member(control, Field::MountPublicPart));
        return outer != inner;
    }
    follow(entry.member(control, Field::EntryName), Field::NameText).copy_string(name);
    let parent = follow(*entry, Field::EntryParent);
    core::mem::replace(entry, parent) != parent
}
