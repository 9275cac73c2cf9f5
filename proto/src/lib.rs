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

    impl record::Kind {
        /// Returns the part of a record of samples, spans, OpenCL commands, memory samples or waits that later records
        /// refer to by id, such as functions, stacks and names. A writer that has to drop such a record must still deliver
        /// this part, or the later records could not be read.
        ///
        /// Returns `None` if the record defines nothing, and for every other kind of record. That includes `Candidate`
        /// and `Point`, which later records need whole.
        pub fn definitions(self) -> Option<Self> {
            /// The most that a record with no content takes: one or two bytes for its kind, and a length of zero.
            const EMPTY_LEN: usize = 3;

            let definitions = match self {
                Self::Samples(Samples { functions, stacks, .. }) => {
                    Self::Samples(Samples { functions, stacks, ..Samples::default() })
                }
                Self::Trace(Trace { spans, nodes, .. }) => Self::Trace(Trace { spans, nodes, ..Trace::default() }),
                Self::Opencl(OpenCl { options, names, queues, .. }) => {
                    Self::Opencl(OpenCl { options, names, queues, ..OpenCl::default() })
                }
                Self::Memory(Memory { source, objects, codes, .. }) if objects.len() + codes.len() > 0 => {
                    Self::Memory(Memory { source, objects, codes, ..Memory::default() })
                }
                Self::OffCpu(OffCpu { functions, stacks, waits, .. }) => {
                    Self::OffCpu(OffCpu { functions, stacks, waits, ..OffCpu::default() })
                }
                _ => return None,
            };
            (definitions.encoded_len() > EMPTY_LEN).then_some(definitions)
        }
    }

    impl RecordRequest {
        /// Returns the names of the collectors that the request asks for.
        pub fn collectors(&self) -> Vec<String> {
            let all = [
                ("causal", self.causal.is_some()),
                ("sample", self.sample.is_some()),
                ("trace", self.trace.is_some()),
                ("kokkos", self.kokkos.is_some()),
                ("opencl", self.opencl.is_some()),
                ("memory", self.memory.is_some()),
                ("off_cpu", self.off_cpu.is_some()),
                ("bench", self.bench.is_some()),
            ];
            all.into_iter().filter(|(_, wanted)| *wanted).map(|(name, _)| name.to_owned()).collect()
        }
    }

    impl MemorySource {
        /// Returns the name of the source as the command line spells it, such as `pebs`.
        pub fn name(self) -> String {
            self.as_str_name().trim_start_matches("MEMORY_SOURCE_").to_lowercase()
        }
    }

    impl off_cpu::Cause {
        /// Returns the name of the cause as reports spell it, such as `page_fault`.
        pub fn name(self) -> String {
            self.as_str_name().trim_start_matches("CAUSE_").to_lowercase()
        }
    }

    impl Owner {
        /// The user `nobody`, who stands in for an owner that is not known.
        pub fn nobody() -> Self {
            Self { uid: 65534, gid: 65534, ..Self::default() }
        }
    }

    impl Warning {
        /// Creates a warning. `kind` is a fixed word for scripts, and `message` is for people.
        pub fn new(kind: &str, message: impl Into<String>) -> Self {
            Self { kind: kind.to_owned(), message: message.into() }
        }
    }
}

/// The path of the Unix socket on which the daemon listens by default.
pub const DEFAULT_SOCKET: &str = "/run/rprofd.sock";
/// The schema, as an encoded `FileDescriptorSet`.
pub static DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors"));

#[cfg(test)]
mod tests {
    use super::v1::{record::Kind, *};

    #[test]
    fn definitions_keep_what_has_an_id_and_drop_the_measurements() {
        let samples =
            Samples { functions: vec![Default::default()], stacks: vec![Default::default()], ..Samples::default() };
        let measured = Samples { threads: vec![Default::default()], ..samples.clone() };
        assert_eq!(Kind::Samples(measured).definitions(), Some(Kind::Samples(samples)));

        let trace = Trace { spans: vec![Default::default()], nodes: vec![Default::default()], ..Trace::default() };
        let measured = Trace { tallies: vec![Default::default()], ..trace.clone() };
        assert_eq!(Kind::Trace(measured).definitions(), Some(Kind::Trace(trace)));

        let opencl =
            OpenCl { options: Some(Default::default()), queues: vec![Default::default()], ..OpenCl::default() };
        let measured = OpenCl { commands: vec![Default::default()], ..opencl.clone() };
        assert_eq!(Kind::Opencl(measured).definitions(), Some(Kind::Opencl(opencl)));

        let memory =
            Memory { source: MemorySource::Timer.into(), codes: vec![Default::default()], ..Memory::default() };
        let measured = Memory { samples: vec![Default::default()], ..memory.clone() };
        assert_eq!(Kind::Memory(measured).definitions(), Some(Kind::Memory(memory)));
    }

    #[test]
    fn a_record_that_defines_nothing_has_no_definitions() {
        let records = [
            Kind::Samples(Samples { threads: vec![Default::default()], ..Samples::default() }),
            Kind::Trace(Trace { tallies: vec![Default::default()], ..Trace::default() }),
            Kind::Opencl(OpenCl { failed: 1, ..OpenCl::default() }),
            Kind::Memory(Memory { source: MemorySource::Timer.into(), ..Memory::default() }),
            Kind::OffCpu(OffCpu { totals: vec![Default::default()], ..OffCpu::default() }),
            Kind::Experiment(Experiment { speedup: 50, ..Experiment::default() }),
        ];
        for record in records {
            assert_eq!(record.definitions(), None);
        }
    }
}
