//! The options of memory sampling.

use clap::{Args, ValueEnum};
use rprofd_proto::v1::{MemoryOptions, MemorySource, memory_options::Array};

#[derive(Clone, Copy, ValueEnum)]
enum Source {
    /// The best that the host has
    Auto,
    /// Intel's counters: address, latency and cache level
    Pebs,
    /// AMD's counters: address, latency and cache level
    Ibs,
    /// Addresses weighted by time, on any host
    Timer,
    /// The first touch of each page, on any host
    Faults,
}

/// Parses the value of `--array`. The array's name may itself contain `=` and `:`.
fn array(text: &str) -> Result<Array, &'static str> {
    let parse = || {
        let (name, layout) = text.rsplit_once('=')?;
        let layout = layout.to_lowercase();
        let [address, element_bytes, dimensions] = *layout.split(':').map(str::trim).collect::<Vec<_>>() else {
            return None;
        };
        Some(Array {
            name: name.trim().to_owned(),
            address: address
                .strip_prefix("0x")
                .map_or_else(|| address.parse(), |digits| u64::from_str_radix(digits, 16))
                .ok()?,
            element_bytes: element_bytes.parse().ok()?,
            dimensions: dimensions.split('x').map(|len| len.trim().parse().ok()).collect::<Option<_>>()?,
        })
    };
    parse().ok_or("write it as in grid=0x7f3a00000010:8:1024x512, with 0x before a hexadecimal address")
}

#[derive(Args)]
#[command(next_help_heading = "Memory")]
pub struct Memory {
    /// Sample memory accesses, and name the data that they hit
    #[arg(long, group = "probing")]
    memory: bool,
    /// Where the samples come from
    #[arg(long, requires = "memory", default_value = "auto", ignore_case = true, value_name = "SOURCE")]
    memory_source: Source,
    /// With pebs or ibs: events between two samples [default: as many as give 4000 samples a second]
    #[arg(long, requires = "memory", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    period: Option<u64>,
    /// With pebs or ibs: leave out faster loads [default: 10]
    #[arg(long, requires = "memory", value_name = "CYCLES")]
    min_latency: Option<u32>,
    /// Name an array, with its slowest dimension first (repeatable)
    #[arg(long, requires = "memory", value_name = "NAME=ADDRESS:ELEMENT_BYTES:DIMxDIM", value_parser = array)]
    array: Vec<Array>,
}

impl Memory {
    /// Returns the memory collector's options, or `None` without `--memory`.
    pub fn options(&self, overhead_budget: Option<f64>) -> Option<MemoryOptions> {
        let source = match self.memory_source {
            Source::Auto => MemorySource::Auto,
            Source::Pebs => MemorySource::Pebs,
            Source::Ibs => MemorySource::Ibs,
            Source::Timer => MemorySource::Timer,
            Source::Faults => MemorySource::Faults,
        };
        self.memory.then(|| MemoryOptions {
            source: source.into(),
            period: self.period.unwrap_or(0),
            min_latency_cycles: self.min_latency,
            arrays: self.array.clone(),
            overhead_budget,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_may_be_typed_loosely() {
        let expected = Array { name: "a::b".into(), address: 255, element_bytes: 8, dimensions: vec![3, 4] };
        assert_eq!([" a::b = 0XFF : 8 : 3 X 4\r\n", "a::b=255:8:3x4"].map(array), [Ok(expected.clone()), Ok(expected)]);
        assert!(array("a=ff:8:3").is_err() && array("a=1:8").is_err());
    }
}
