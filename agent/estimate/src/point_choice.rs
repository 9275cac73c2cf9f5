//! Picks a progress point for a program that names none: the function whose calls best stand for the program's
//! progress. The input is a short count of the calls of many functions.
//!
//! A unit of work passes through many functions once each, so the call rate that most functions share is the rate of
//! work. Among the functions with that rate, one that makes syscalls, or calls the others in a loop, is a poor choice:
//! it is likely to handle a whole batch in one call when the load grows.

/// Call rates within this ratio of each other count as the same rate.
const SAME_RATE_RATIO: f64 = 1.03;
/// The fewest visits from which a function's call rate is judged. [`rank`] leaves out functions with fewer.
pub const LEAST_VISITS: u64 = 3;

/// A function that could serve as the progress point, with what was seen of it.
#[derive(Clone, Debug, Default)]
pub struct Contender {
    /// The calls of the function that were counted.
    pub visits: u64,
    /// The samples that had the function on their stack.
    pub samples: u64,
    /// How many of `samples` were taken inside a syscall.
    pub in_syscall: u64,
    /// The number of frames outside the function, in one stack that it was seen on.
    pub depth: usize,
    /// The indices of the contenders that the function was seen to call, directly or not, from inside a loop. An index
    /// appears once for each such sample.
    pub loops_over: Vec<usize>,
}

/// Returns whether two functions are called at the same rate. One call of difference is allowed for the ends of the
/// count.
fn same_rate(a: &Contender, b: &Contender) -> bool {
    let (low, high) = (a.visits.min(b.visits), a.visits.max(b.visits));
    low >= LEAST_VISITS && (high - 1) as f64 <= SAME_RATE_RATIO * low as f64
}

/// Returns indices into `contenders`: first the best progress point, then the best for each other call rate.
pub fn rank(contenders: &[Contender]) -> Vec<usize> {
    let mut unranked: Vec<usize> =
        (0..contenders.len()).filter(|&index| contenders[index].visits >= LEAST_VISITS).collect();
    let mut ranking = Vec::new();
    loop {
        let peers =
            |of: usize| unranked.iter().copied().filter(move |&other| same_rate(&contenders[of], &contenders[other]));
        // The votes for a rate are weighted by samples, so that many small functions cannot outvote the functions that
        // the time is spent in.
        let support = |of: usize| peers(of).map(|peer| (contenders[peer].samples as f64).sqrt()).sum::<f64>();
        let Some(best_supported) = unranked.iter().copied().max_by(|&a, &b| support(a).total_cmp(&support(b))) else {
            return ranking;
        };
        let group: Vec<usize> = peers(best_supported).collect();
        let preference = |&index: &usize| {
            let Contender { samples, in_syscall, loops_over, depth, .. } = &contenders[index];
            let loops_over_peer = |peer: &usize| {
                *peer != index
                    && 4 * loops_over.iter().filter(|inner| *inner == peer).count() as u64 >= (*samples).max(1)
            };
            // In order of importance, the best function of a group is seldom in a syscall, loops over no other, has the
            // most samples, and is outermost. Depth counts because a callee that has all of its caller's samples may
            // still serve only one kind of request.
            (4 * in_syscall <= *samples, !group.iter().any(loops_over_peer), *samples, std::cmp::Reverse(*depth))
        };
        ranking.extend(group.iter().copied().max_by_key(preference));
        unranked.retain(|index| !group.contains(index));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_handler_of_one_request_beats_the_loop_the_read_and_the_helper() {
        let contender = |visits, samples, in_syscall, loops_over: &[usize]| Contender {
            visits,
            samples,
            in_syscall,
            depth: 0,
            loops_over: loops_over.repeat(25),
        };
        let contenders = [
            contender(0, 100, 60, &[1, 2, 3, 4]),                  // main
            contender(1000, 70, 40, &[3]),                         // reads a socket
            contender(1001, 30, 0, &[3]),                          // takes each request from the buffer
            contender(1000, 25, 0, &[]),                           // handles one
            contender(9000, 10, 0, &[]),                           // allocates
            Contender { depth: 1, ..contender(1000, 25, 0, &[]) }, // handles one kind
        ];
        assert_eq!(rank(&contenders), [3, 4]);
    }
}
