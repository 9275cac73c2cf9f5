//! Named regions that a runtime opens and closes, such as Kokkos kernels. An experiment can select one in place of code.

/// The most regions that one recording tracks, and the depth to which nested regions are told apart.
pub const MAX_REGIONS: usize = 32;

/// Which of the tracked regions a process is inside. Each tracked region has one bit.
#[repr(C)]
#[derive(Default)]
pub struct OpenRegions {
    depth: u64,
    /// For each depth of nesting, the bits of the regions that are open there.
    masks: [u32; MAX_REGIONS],
}

impl OpenRegions {
    #[inline(always)]
    pub fn mask(&self) -> u32 {
        self.masks[(self.depth as usize).min(MAX_REGIONS - 1)]
    }

    /// Enters a region. `bit` is zero for a region that is not tracked.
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
    fn a_region_stays_open_around_others_and_a_stray_close_does_nothing() {
        let mut regions = OpenRegions::default();
        regions.close();
        regions.open(4);
        (0..100).for_each(|_| regions.open(0));
        assert_eq!(regions.mask(), 4);
        (0..100).for_each(|_| regions.close());
        assert_eq!(regions.mask(), 4);
        regions.close();
        assert_eq!(regions.mask(), 0);
    }
}
