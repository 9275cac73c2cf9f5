//! The subset of Perfetto's protobuf schema that rprofctl writes.

use prost::Message;

// Values of `TrackEvent.Type`.
pub const SLICE_BEGIN: u32 = 1;
pub const SLICE_END: u32 = 2;
pub const INSTANT: u32 = 3;
pub const COUNTER: u32 = 4;
// Values of `TracePacket.SequenceFlags`.
pub const STATE_CLEARED: u32 = 1;
pub const NEEDS_STATE: u32 = 2;
/// The value of `CounterDescriptor.Unit` for a size in bytes.
pub const UNIT_BYTES: u32 = 3;
/// The number of the repeated field `Trace.packet`.
pub const PACKET_FIELD: u32 = 1;

#[derive(Message)]
pub struct Packet {
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub sequence: u32,
    #[prost(message, tag = "11")]
    pub event: Option<Event>,
    #[prost(message, tag = "12")]
    pub interned: Option<Interned>,
    #[prost(uint32, tag = "13")]
    pub flags: u32,
    #[prost(message, tag = "60")]
    pub track: Option<Track>,
}

#[derive(Message)]
pub struct Event {
    #[prost(uint64, repeated, packed = "false", tag = "3")]
    pub categories: Vec<u64>,
    #[prost(uint32, tag = "9")]
    pub kind: u32,
    #[prost(uint64, optional, tag = "10")]
    pub name: Option<u64>,
    #[prost(uint64, tag = "11")]
    pub track: u64,
    #[prost(uint64, optional, tag = "30")]
    pub value: Option<u64>,
    #[prost(fixed64, repeated, packed = "false", tag = "47")]
    pub flows: Vec<u64>,
    #[prost(fixed64, repeated, packed = "false", tag = "48")]
    pub ending_flows: Vec<u64>,
}

impl Event {
    pub fn begin(name: u64, category: u64) -> Self {
        Self { kind: SLICE_BEGIN, name: Some(name), categories: vec![category], ..Self::default() }
    }
}

#[derive(Message)]
pub struct Interned {
    #[prost(message, repeated, tag = "1")]
    pub categories: Vec<Name>,
    #[prost(message, repeated, tag = "2")]
    pub names: Vec<Name>,
}

#[derive(Message)]
pub struct Name {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub text: String,
}

#[derive(Message)]
pub struct Track {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, optional, tag = "2")]
    pub name: Option<String>,
    #[prost(message, tag = "3")]
    pub process: Option<Process>,
    #[prost(message, tag = "4")]
    pub thread: Option<Thread>,
    #[prost(uint64, optional, tag = "5")]
    pub parent: Option<u64>,
    #[prost(message, tag = "8")]
    pub counter: Option<Counter>,
}

#[derive(Message)]
pub struct Process {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(string, tag = "6")]
    pub name: String,
}

#[derive(Message)]
pub struct Thread {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    #[prost(string, tag = "5")]
    pub name: String,
}

#[derive(Message)]
pub struct Counter {
    #[prost(uint32, tag = "3")]
    pub unit: u32,
}
