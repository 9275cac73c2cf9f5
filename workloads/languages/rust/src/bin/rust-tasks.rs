//! Two tokio tasks joined by a bounded channel. The input and the answers are those of `shapes/knobs.h`.

use std::{
    hint::black_box,
    io,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};

use tokio::sync::mpsc;

static FASTER: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
static UNITS: AtomicU64 = AtomicU64::new(0);
static TIME: AtomicU64 = AtomicU64::new(0);

/// Does about `$us` microseconds of arithmetic. The work makes no call and is attributed to the line that uses the
/// macro, so that one line can stand for the whole function.
#[collapse_debuginfo(yes)]
macro_rules! burn {
    ($us:expr, $knob:expr) => {{
        let (mut left, mut x): (u64, u64) = ($us * 8 * (100 - FASTER[$knob].load(Relaxed)), black_box(1));
        while left > 0 {
            (left, x) = (left - 1, x.wrapping_mul(x) ^ left);
        }
        black_box(x);
    }};
}

#[inline(never)]
fn first() {
    burn!(1000, 0);
}

#[inline(never)]
fn second() {
    burn!(600, 1);
}

fn main() -> io::Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).on_thread_start(coz::thread_init).build()?;
    let began = Instant::now();
    let (sender, mut receiver) = mpsc::channel::<()>(4);
    runtime.spawn(async move {
        while sender.send(()).await.is_ok() {
            first();
            tokio::task::yield_now().await;
        }
    });
    runtime.spawn(async move {
        while receiver.recv().await.is_some() {
            second();
            TIME.store(began.elapsed().as_nanos() as u64, Relaxed);
            UNITS.fetch_add(1, Relaxed);
            coz::progress!("done");
        }
    });

    println!("ready");
    for line in io::stdin().lines() {
        FASTER
            .iter()
            .zip(line?.split_whitespace().flat_map(str::parse))
            .for_each(|(knob, percent)| knob.store(percent, Relaxed));
        println!("{} {} 0", UNITS.load(Relaxed), TIME.load(Relaxed));
    }
    runtime.shutdown_background();
    Ok(())
}
