//! Matches the end of a request with its begin on the same thread or goroutine, and adds its time to a histogram.

use aya_ebpf::{btf_maps::HashMap, macros::btf_map};
use rprofd_shared::{
    arch::GO_STACK_BOUNDS,
    control::Control,
    histogram::{BUCKETS, bucket_of},
    probe::IN_GO_MODULE,
    requests::{MAX_MATCHED_POINTS, RequestHistograms, SHORT_BUCKETS, SHORT_REQUEST},
    task::Thread,
};

use super::{
    arch::UserRegisters,
    maps::NO_PREALLOC,
    task::{current_tid, read_user},
};

const MAX_OPEN_REQUESTS: usize = 1 << 17;

/// The index of a latency point with the id of a thread or, for a goroutine, of its process; then the goroutine.
#[repr(C)]
pub struct RequestKey([u64; 2]);

impl RequestKey {
    /// The key of the current thread's request, or with a `goroutine` that is not zero, of that goroutine's.
    #[inline(always)]
    pub fn new(thread: &Thread, point: u8, goroutine: u64) -> Self {
        let owner = if goroutine == 0 { current_tid().into() } else { thread.pid };
        Self([u64::from(point) << 32 | owner, goroutine])
    }
}

/// A request that has begun, with the state of its thread's clock at that moment.
#[repr(C)]
pub struct OpenRequest {
    /// The virtual time.
    began_at: u64,
    experiment: u64,
    local_delay: u64,
    cpu_credit: u64,
    sampled_credit: u64,
    /// The canonical frame address of a timed call.
    pub frame: u64,
    tid: u32,
    /// Non-zero if a timed call is jumping back to its own start, so that the next entry is no new call.
    pub is_restarting: u32,
}

#[btf_map]
static OPEN_REQUESTS: HashMap<RequestKey, OpenRequest, MAX_OPEN_REQUESTS, NO_PREALLOC> = HashMap::new();

/// The goroutine that has hit the probe with this cookie, and the top of its stack. Both are zero outside Go code.
#[inline(always)]
pub fn current_goroutine(registers: UserRegisters, cookie: u64) -> (u64, u64) {
    if cookie & IN_GO_MODULE == 0 {
        return (0, 0);
    }
    // The C code of a Go module runs on another stack, and may use the goroutine's register for anything.
    match read_user::<[u64; 2]>(registers.goroutine().wrapping_add(GO_STACK_BOUNDS)) {
        Some([bottom, top]) if (bottom..top).contains(&registers.sp()) => (registers.goroutine(), top),
        _ => (0, 0),
    }
}

#[inline(always)]
pub fn find(key: &RequestKey) -> Option<&'static mut OpenRequest> {
    // SAFETY: the entry outlives the program, and only the request's own thread or goroutine uses it.
    OPEN_REQUESTS.get_ptr_mut(key).map(|request| unsafe { &mut *request })
}

#[inline(always)]
fn histograms<'a>(control: &'a Control, key: &RequestKey) -> Option<&'a RequestHistograms> {
    let number = control.points[usize::from((key.0[0] >> 32) as u8)].histograms.get() as usize;
    (number != 0).then(|| &control.requests[(number - 1) % MAX_MATCHED_POINTS])
}

/// Notes that a request begins at the virtual time `now`. It replaces any request that is open under the same key.
#[inline(never)]
pub fn begin(control: &Control, thread: &Thread, key: &RequestKey, now: u64) {
    let clock = &thread.clock;
    let request = OpenRequest {
        began_at: now,
        experiment: clock.experiment,
        local_delay: clock.local_delay,
        cpu_credit: clock.cpu_credit,
        sampled_credit: clock.sampled_credit,
        frame: 0,
        tid: current_tid(),
        is_restarting: 0,
    };
    let was_open = find(key).is_some();
    if (OPEN_REQUESTS.insert(key, &request, 0).is_err() || was_open)
        && let Some(histograms) = histograms(control, key)
    {
        histograms.unmatched.add(1);
    }
}

/// Ends the open request with this key at the virtual time `now`.
#[inline(never)]
pub fn end(control: &Control, thread: &Thread, key: &RequestKey, now: u64) {
    if !control.between.is_outside()
        && let Some(histograms) = histograms(control, key)
    {
        match find(key) {
            Some(request) => add(histograms, thread, request, now),
            None => _ = histograms.unmatched.add(1),
        }
    }
    let _ = OPEN_REQUESTS.remove(key);
}

#[inline(always)]
fn add(histograms: &RequestHistograms, thread: &Thread, request: &OpenRequest, now: u64) {
    let (clock, mut ns) = (&thread.clock, now.wrapping_sub(request.began_at));
    if request.experiment != clock.experiment {
        // The delays of the earlier experiment have been reset, so the request is timed from its real begin.
        histograms.carried_over.add(1);
        ns = ns.wrapping_sub(request.local_delay);
    } else if request.tid == current_tid() {
        // Credit that was spread is the same share of every request, even of a rare one that runs other code. So the
        // thread's credit is taken back, and the samples that fell in this request count instead.
        ns = ns.wrapping_add(clock.cpu_credit.wrapping_sub(request.cpu_credit));
        let credit = clock.sampled_credit.wrapping_sub(request.sampled_credit);
        if ns < SHORT_REQUEST {
            let bucket = index_of(ns) % SHORT_BUCKETS;
            histograms.short_counts[bucket].add(1);
            histograms.short_credits[bucket].add(credit);
            return;
        }
        ns = ns.wrapping_sub(credit);
    }
    histograms.counts[index_of((ns as i64).max(0) as u64) % BUCKETS].add(1);
}

#[inline(always)]
fn index_of(ns: u64) -> usize {
    let bucket = usize::from(bucket_of(ns));
    // The read hides the bucket's range from the compiler, which would drop the bound that the verifier needs.
    // SAFETY: the reference is valid.
    unsafe { (&raw const bucket).read_volatile() }
}
