//! The keys that every distribution of durations has in the JSON report.

use rprofd_estimate::Histogram;
use serde_json::{Value, json};

/// Adds `p50_ns`, `p90_ns` and `p99_ns` to an object. They are null if they are not known.
pub fn with_percentiles(mut object: Value, percentiles: Option<[u64; 3]>) -> Value {
    for (index, key) in ["p50_ns", "p90_ns", "p99_ns"].into_iter().enumerate() {
        object[key] = json!(percentiles.map(|all| all[index]));
    }
    object
}

/// Adds the percentiles and `histogram`, which lists each duration with its count.
pub fn with_histogram(object: Value, histogram: &Histogram) -> Value {
    let mut object = with_percentiles(object, histogram.percentiles());
    object["histogram"] = histogram.buckets().map(|(ns, count)| json!({"ns": ns, "count": count})).collect();
    object
}
