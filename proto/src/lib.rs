//! The `rprofd.v1` API, and the profile file that stores its records.

pub mod file;

/// The generated messages, client and server.
pub mod v1 {
    tonic::include_proto!("rprofd.v1");

    impl From<record::Kind> for Record {
        fn from(kind: record::Kind) -> Self {
            Self { kind: Some(kind) }
        }
    }

    impl RecordRequest {
        /// The names of the collectors that it asks for.
        pub fn collectors(&self) -> Vec<String> {
            let all = [
                ("causal", self.causal.is_some()),
                ("sample", self.sample.is_some()),
                ("trace", self.trace.is_some()),
                ("kokkos", self.kokkos.is_some()),
                ("opencl", self.opencl.is_some()),
                ("memory", self.memory.is_some()),
                ("bench", self.bench.is_some()),
            ];
            all.into_iter().filter(|(_, wanted)| *wanted).map(|(name, _)| name.to_owned()).collect()
        }
    }

    impl MemorySource {
        /// As the command line has it.
        pub fn name(self) -> String {
            self.as_str_name().trim_start_matches("MEMORY_SOURCE_").to_lowercase()
        }
    }

    impl Warning {
        pub fn new(kind: &str, message: impl Into<String>) -> Self {
            Self { kind: kind.to_owned(), message: message.into() }
        }
    }
}

/// Where the service listens unless it is told otherwise.
pub const DEFAULT_SOCKET: &str = "/run/rprofd.sock";
/// The schema, as an encoded `FileDescriptorSet`.
pub static DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors"));
