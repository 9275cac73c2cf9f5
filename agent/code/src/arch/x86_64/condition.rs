//! Works out from the flags register which way a probed conditional branch will go.

use iced_x86::{ConditionCode, Instruction};
use serde::{Deserialize, Serialize};

/// The outcome that a conditional branch must have for a probe on it to report its event.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct BranchCondition {
    code: ConditionCode,
    taken: bool,
}

impl BranchCondition {
    pub const ALWAYS: Self = Self { code: ConditionCode::None, taken: true };

    /// The condition that `branch` is `taken`, or is not. For any instruction but a conditional jump it always holds.
    pub(super) fn of(branch: &Instruction, taken: bool) -> Self {
        if branch.is_jcc_short_or_near() { Self { code: branch.condition_code(), taken } } else { Self::ALWAYS }
    }

    /// Whether the branch has this outcome for a thread whose flags register holds `flags`.
    pub fn holds(self, flags: u32) -> bool {
        use ConditionCode::*;
        let [carry, parity, zero, sign, overflow] = [0, 2, 6, 7, 11].map(|bit| flags >> bit & 1 != 0);
        let taken = match self.code {
            None => true,
            o | no => overflow == (self.code == o),
            b | ae => carry == (self.code == b),
            e | ne => zero == (self.code == e),
            be | a => (carry || zero) == (self.code == be),
            s | ns => sign == (self.code == s),
            p | np => parity == (self.code == p),
            l | ge => (sign != overflow) == (self.code == l),
            le | g => (zero || sign != overflow) == (self.code == le),
        };
        taken == self.taken
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..Default::default() })]

        #[test]
        fn a_condition_agrees_with_the_comparison_that_set_the_flags(left: i8, right: i8) {
            use ConditionCode::*;
            let (difference, overflow) = left.overflowing_sub(right);
            let (low, high) = (left as u8, right as u8);
            let flags = [(0, low < high), (6, difference == 0), (7, difference < 0), (11, overflow)];
            let flags = flags.iter().map(|&(bit, set)| u32::from(set) << bit).sum();
            let holds = |code, taken| BranchCondition { code, taken }.holds(flags);
            let signed = [(l, left < right), (le, left <= right), (g, left > right), (ge, left >= right)];
            let unsigned = [(b, low < high), (be, low <= high), (a, low > high), (ae, low >= high)];
            for (code, taken) in [signed, unsigned].concat().into_iter().chain([(e, low == high), (ne, low != high)]) {
                prop_assert!(holds(code, taken) && !holds(code, !taken));
            }
        }
    }
}
