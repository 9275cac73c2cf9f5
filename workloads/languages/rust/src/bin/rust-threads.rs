//! Two instances of one generic function on two threads, with marks of the `coz` crate. Only the slow instance is worth
//! speeding up. The work is sorting, which is the standard library's.

use std::{hint::black_box, io, sync::Barrier, thread};

struct Slow;
struct Fast;

static BARRIER: Barrier = Barrier::new(2);

#[inline(never)]
fn crunch<Pace>(rounds: u64) {
    // Identical instances would be merged into one.
    black_box(std::any::type_name::<Pace>());
    for round in 0..rounds {
        let mut numbers: Vec<u64> =
            (0..4096).map(|index: u64| (index + round).wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect();
        numbers.sort_unstable();
        black_box(numbers);
    }
}

fn main() {
    thread::spawn(|| {
        loop {
            crunch::<Fast>(50);
            BARRIER.wait();
        }
    });
    thread::spawn(|| {
        loop {
            coz::begin!("request");
            crunch::<Slow>(150);
            coz::end!("request");
            BARRIER.wait();
            coz::progress!("round");
        }
    });
    println!("ready");
    io::stdin().lines().count();
}
