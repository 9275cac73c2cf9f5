//! Named regions that a runtime opens and closes, such as Kokkos kernels. An experiment can select one in place of code.
//!
//! A set of regions is one word. Its low half has a bit for each region that the user has named, and its high half is the
//! number of the innermost kernel, or zero.

/// The most regions that users can name in one recording, and the depth to which nested regions are told apart.
pub const MAX_REGIONS: usize = 32;
/// The most kernels that get a number.
pub const MAX_KERNELS: usize = 1024;
/// In a selection, this number stands for every kernel.
pub const ANY_KERNEL: u32 = u32::MAX;

/// The set that has only the kernel with this number.
#[inline(always)]
pub fn in_kernel(number: u32) -> u64 {
    u64::from(number) << 32
}

#[inline(always)]
pub fn kernel_of(regions: u64) -> u32 {
    (regions >> 32) as u32
}

/// Whether a process that is inside the regions `open` is in any of the regions `selected`.
#[inline(always)]
pub fn is_selected(open: u64, selected: u64) -> bool {
    let (kernel, wanted) = (kernel_of(open), kernel_of(selected));
    (open & selected) as u32 != 0 || (kernel != 0 && (kernel == wanted || wanted == ANY_KERNEL))
}

/// Which of the tracked regions a process is inside.
#[repr(C)]
pub struct OpenRegions {
    depth: u64,
    /// For each depth of nesting, the regions that are open there.
    masks: [u64; MAX_REGIONS],
}

impl OpenRegions {
    pub const NONE: Self = Self { depth: 0, masks: [0; MAX_REGIONS] };

    #[inline(always)]
    pub fn mask(&self) -> u64 {
        self.masks[(self.depth as usize).min(MAX_REGIONS - 1)]
    }

    /// Enters a region. `bit` is zero unless the user has named it, and `kernel` is zero unless it is a tracked kernel.
    #[inline(always)]
    pub fn open(&mut self, bit: u32, kernel: u32) {
        let (outer, depth) = (self.mask(), self.depth.wrapping_add(1));
        let kernel = if kernel == 0 { kernel_of(outer) } else { kernel };
        self.depth = depth;
        if let Some(slot) = self.masks.get_mut(depth as usize) {
            *slot = u64::from(outer as u32 | bit) | in_kernel(kernel);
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
        let mut regions = OpenRegions::NONE;
        regions.close();
        regions.open(4, 0);
        (0..100).for_each(|_| regions.open(0, 0));
        assert_eq!(regions.mask(), 4);
        (0..100).for_each(|_| regions.close());
        assert_eq!(regions.mask(), 4);
        regions.close();
        assert_eq!(regions.mask(), 0);
    }

    #[test]
    fn the_innermost_kernel_is_selected_by_its_number_and_not_by_its_bits() {
        let mut regions = OpenRegions::NONE;
        assert!(!is_selected(regions.mask(), in_kernel(ANY_KERNEL)));
        regions.open(0, 1);
        regions.open(0, 3);
        regions.open(2, 0);
        let selections = [in_kernel(3), in_kernel(ANY_KERNEL), 2, in_kernel(1), 1];
        assert_eq!(selections.map(|selected| is_selected(regions.mask(), selected)), [true, true, true, false, false]);
    }
}
