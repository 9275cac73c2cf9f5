//! Packs the events of the timeline into a given number of bytes, for `script/timeline_events.js` to unpack.
//!
//! The format is five columns of varints, one after the other, compressed with zlib and written in base64. Each column
//! has an entry for each event, row after row: the name, the time since the end of the row's previous event, the
//! duration, the bytes moved, and zero. For a run of merged events, the last two are their number and their total time.

use std::{cmp::Reverse, io::Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::ZlibEncoder};
use prost::encoding::encode_varint;

use super::{names::MERGED, rows::Event};

/// The most events that stay single. More would make the page slow to open.
const MAX_SINGLE_EVENTS: usize = 1_500_000;
/// A run of merged events spans at most the timeline's length divided by this, which is under a pixel at first.
const RUNS_IN_ROW: u64 = 2000;
/// With many rows, the runs are longer, so that all rows together have about this many.
const MAX_RUNS: u64 = 100_000;

pub struct Encoded {
    pub base64: String,
    pub row_lengths: Vec<usize>,
    /// How many events were merged, and the duration of the longest of them.
    pub merged: Option<(usize, u64)>,
}

/// Encodes the rows. Neighbours that last less than `min_ns` are merged into runs of up to `max_run_ns`.
fn encode(rows: &[&[Event]], min_ns: u64, max_run_ns: u64) -> Encoded {
    let mut columns: [Vec<u8>; 5] = Default::default();
    let (mut row_lengths, mut merged_count, mut longest_merged_ns) = (Vec::new(), 0, 0);
    for &(mut rest) in rows {
        let (mut length, mut previous_end_ns) = (0, 0);
        while let Some(first) = rest.first() {
            let joins = |event: &&Event| event.duration_ns() < min_ns && event.end_ns - first.start_ns <= max_run_ns;
            let run;
            (run, rest) = rest.split_at(rest.iter().take_while(joins).count().max(1));
            let (gap_ns, end_ns) = (first.start_ns - previous_end_ns, run[run.len() - 1].end_ns);
            let values = if run.len() == 1 {
                [first.name.into(), gap_ns, first.duration_ns(), first.bytes, 0]
            } else {
                merged_count += run.len();
                longest_merged_ns = run.iter().map(Event::duration_ns).fold(longest_merged_ns, u64::max);
                [
                    MERGED.into(),
                    gap_ns,
                    end_ns - first.start_ns,
                    run.len() as u64,
                    run.iter().map(Event::duration_ns).sum(),
                ]
            };
            for (value, column) in values.into_iter().zip(&mut columns) {
                encode_varint(value, column);
            }
            (length, previous_end_ns) = (length + 1, end_ns);
        }
        row_lengths.push(length);
    }
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::new(3));
    let compressed = encoder.write_all(&columns.concat()).and_then(|()| encoder.finish());
    let base64 = STANDARD.encode(compressed.expect("writing to memory cannot fail"));
    Encoded { base64, row_lengths, merged: (merged_count > 0).then_some((merged_count, longest_merged_ns)) }
}

/// Encodes the rows in at most `max_bytes` if merging can achieve that, and keeps the longest events single.
pub fn fit(rows: &[&[Event]], max_bytes: usize) -> Encoded {
    let mut durations: Vec<u64> = rows.iter().copied().flatten().map(Event::duration_ns).collect();
    let start_ns = rows.iter().filter_map(|row| row.first()).map(|event| event.start_ns).min().unwrap_or(0);
    let end_ns = rows.iter().filter_map(|row| row.last()).map(|event| event.end_ns).max().unwrap_or(0);
    let max_run_ns = (end_ns - start_ns) / (MAX_RUNS / rows.len().max(1) as u64).clamp(1, RUNS_IN_ROW);
    let mut single = durations.len().min(MAX_SINGLE_EVENTS);
    loop {
        let min_ns = match single < durations.len() {
            true => durations.select_nth_unstable_by_key(single, |&ns| Reverse(ns)).1.saturating_add(1),
            false => 0,
        };
        let encoded = encode(rows, min_ns, max_run_ns);
        if encoded.base64.len() <= max_bytes || single == 0 {
            return encoded;
        }
        // Short events between two single ones still take an entry, so the size falls more slowly than `single`.
        single = (0.5 * single as f64 * max_bytes as f64 / encoded.base64.len() as f64) as usize;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn merging_fits_the_size_and_keeps_the_count_the_time_and_the_longest_event() {
        let duration = |index: u64| {
            if index == 777 { 9000 } else { index.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_pow(2) >> 52 }
        };
        let row: Vec<Event> = (0..50_000).map(|at| Event::new(1, at * 10_000, at * 10_000 + duration(at))).collect();
        let whole = fit(&[&row], usize::MAX);
        assert_eq!((whole.merged, whole.row_lengths[0]), (None, row.len()));

        let small = fit(&[&row], whole.base64.len() / 2);
        assert!(small.base64.len() <= whole.base64.len() / 2);
        let mut bytes = Vec::new();
        flate2::read::ZlibDecoder::new(&*STANDARD.decode(small.base64).unwrap()).read_to_end(&mut bytes).unwrap();
        let mut rest = &bytes[..];
        let values: Vec<u64> = std::iter::from_fn(|| prost::encoding::decode_varint(&mut rest).ok()).collect();
        let columns: Vec<&[u64]> = values.chunks(small.row_lengths[0]).collect();
        let (runs, singles): (Vec<usize>, Vec<usize>) = (0..columns[0].len()).partition(|&at| columns[0][at] == 0);
        let sum = |column: usize, entries: &[usize]| entries.iter().map(|&at| columns[column][at]).sum::<u64>();
        assert_eq!(small.merged.unwrap().0 as u64, sum(3, &runs));
        assert_eq!(sum(3, &runs) + singles.len() as u64, 50_000);
        assert_eq!(sum(4, &runs) + sum(2, &singles), (0..50_000).map(duration).sum::<u64>());
        assert!(singles.iter().any(|&at| columns[2][at] == 9000));
    }
}
