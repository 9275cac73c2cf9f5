//! Picks the function whose calls best stand for a program's progress, from a short count of many.
//!
//! A unit of work passes through many functions once each, so the rate that most functions share is the rate of work.
//! Of those, one that makes syscalls, or loops over the others, is likely to handle a whole batch when the load grows.

/// Rates within this ratio of each other count as one.
const SAME_RATE: f64 = 1.03;
/// Fewer visits say nothing of a rate.
pub const LEAST_VISITS: u64 = 3;

#[derive(Clone, Debug, Default)]
pub struct Contender {
    pub visits: u64,
    /// Samples with it on the stack, and those of them taken in a syscall.
    pub samples: u64,
    pub in_syscall: u64,
    /// The frames outside it, in a stack that it was seen on.
    pub depth: usize,
    /// The contenders that it was seen to reach from inside a loop, once for each sample.
    pub loops_over: Vec<usize>,
}

fn same_rate(a: &Contender, b: &Contender) -> bool {
    let (low, high) = (a.visits.min(b.visits), a.visits.max(b.visits));
    low >= LEAST_VISITS && (high - 1) as f64 <= SAME_RATE * low as f64
}

/// The best contender, then the best for each other rate.
pub fn rank(contenders: &[Contender]) -> Vec<usize> {
    let mut left: Vec<usize> =
        (0..contenders.len()).filter(|&index| contenders[index].visits >= LEAST_VISITS).collect();
    let mut ranking = Vec::new();
    loop {
        let peers =
            |of: usize| left.iter().copied().filter(move |&other| same_rate(&contenders[of], &contenders[other]));
        // Many small helpers should not outvote the functions that the time is spent in.
        let support = |of: usize| peers(of).map(|peer| (contenders[peer].samples as f64).sqrt()).sum::<f64>();
        let Some(centre) = left.iter().copied().max_by(|&a, &b| support(a).total_cmp(&support(b))) else {
            return ranking;
        };
        let group: Vec<usize> = peers(centre).collect();
        let merit = |&index: &usize| {
            let Contender { samples, in_syscall, loops_over, depth, .. } = &contenders[index];
            let repeats = |peer: &usize| {
                *peer != index
                    && 4 * loops_over.iter().filter(|inner| *inner == peer).count() as u64 >= (*samples).max(1)
            };
            // A callee with all of its caller's samples may still serve only one kind of request.
            (4 * in_syscall <= *samples, !group.iter().any(repeats), *samples, std::cmp::Reverse(*depth))
        };
        ranking.extend(group.iter().copied().max_by_key(merit));
        left.retain(|index| !group.contains(index));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_handler_of_one_request_beats_the_loop_the_read_and_the_helper() {
        let one = |visits, samples, in_syscall, loops_over: &[usize]| Contender {
            visits,
            samples,
            in_syscall,
            depth: 0,
            loops_over: loops_over.repeat(25),
        };
        let contenders = [
            one(0, 100, 60, &[1, 2, 3, 4]),                  // main
            one(1000, 70, 40, &[3]),                         // reads a socket
            one(1001, 30, 0, &[3]),                          // takes each request from the buffer
            one(1000, 25, 0, &[]),                           // handles one
            one(9000, 10, 0, &[]),                           // allocates
            Contender { depth: 1, ..one(1000, 25, 0, &[]) }, // handles one kind
        ];
        assert_eq!(rank(&contenders), [3, 4]);
    }
}
