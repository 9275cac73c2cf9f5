//! The codes of the events that the helper in a Kokkos program reports.
//! The helper includes this file, so the file depends on nothing.

// The codes from `FOR` to `REGION` open a labelled region, which `END_KERNEL` or `END_REGION` closes.
pub const FOR: u32 = 1;
pub const REDUCE: u32 = 2;
pub const SCAN: u32 = 3;
pub const REGION: u32 = 4;
pub const FENCE: u32 = 5;
pub const COPY: u32 = 6;
pub const END_KERNEL: u32 = 7;
pub const END_REGION: u32 = 8;
pub const END_FENCE: u32 = 9;
pub const END_COPY: u32 = 10;
pub const ALLOCATE: u32 = 11;
pub const FREE: u32 = 12;
/// The helper has registered its callbacks. The event's number is zero or [`WITHOUT_REGIONS`].
pub const HOOKED: u32 = 13;
/// The helper could not register its callbacks at this moment, and may be called again.
pub const NOT_YET: u32 = 14;
// The number of an event of a profile section is the section's id. Only `CREATE_SECTION` has its label.
pub const CREATE_SECTION: u32 = 15;
pub const START_SECTION: u32 = 16;
pub const STOP_SECTION: u32 = 17;
pub const DESTROY_SECTION: u32 = 18;

/// The helper has registered no callbacks for regions, because Kokkos would add a fence to each.
pub const WITHOUT_REGIONS: u64 = 1;

/// The first byte of the lookup key of a Kokkos label.
pub const KEY_TAG: u8 = 1;
