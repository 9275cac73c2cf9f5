//! What the helper in a Kokkos program tells the probes. The helper includes this file, so it depends on nothing.

// The events. From `FOR` to `REGION` they open a label, and `END_KERNEL` or `END_REGION` closes it.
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
/// The helper's callbacks are in place.
pub const HOOKED: u32 = 13;
/// They could not be put in place at this moment.
pub const NOT_YET: u32 = 14;

/// Labels that can be selected in one recording, and how deep inside each other they are told apart.
pub const MAX_LABELS: usize = 32;

/// Which of the selected labels a process is inside. Each has a bit.
#[repr(C)]
#[derive(Default)]
pub struct OpenLabels {
    depth: u64,
    /// For each depth, those that are open.
    masks: [u32; MAX_LABELS],
}

impl OpenLabels {
    #[inline(always)]
    pub fn mask(&self) -> u32 {
        self.masks[(self.depth as usize).min(MAX_LABELS - 1)]
    }

    #[inline(always)]
    pub fn open(&mut self, bit: u32) {
        let (mask, depth) = (self.mask() | bit, self.depth.wrapping_add(1));
        self.depth = depth;
        if let Some(slot) = self.masks.get_mut(depth as usize) {
            *slot = mask;
        }
    }

    #[inline(always)]
    pub fn close(&mut self) {
        self.depth = self.depth.saturating_sub(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_open_around_others_and_a_stray_close_does_nothing() {
        let mut labels = OpenLabels::default();
        labels.close();
        labels.open(4);
        (0..100).for_each(|_| labels.open(0));
        assert_eq!(labels.mask(), 4);
        (0..100).for_each(|_| labels.close());
        assert_eq!(labels.mask(), 4);
        labels.close();
        assert_eq!(labels.mask(), 0);
    }
}
