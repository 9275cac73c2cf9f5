//! For each line of input, panics that many times through two functions, and answers with how many were caught.

use std::{hint::black_box, io, panic, thread, time::Duration};

#[inline(never)]
fn fail() {
    assert!(black_box(false), "expected");
}

#[inline(never)]
fn pass_through() {
    fail();
    black_box(());
}

fn main() {
    panic::set_hook(Box::new(|_| {}));
    println!("ready");
    for line in io::stdin().lines().map_while(Result::ok) {
        let is_caught = |_: &u32| {
            let outcome = panic::catch_unwind(pass_through);
            thread::sleep(Duration::from_millis(5));
            outcome.is_err()
        };
        println!("{}", (0..line.parse().unwrap_or(0)).filter(is_caught).count());
    }
}
