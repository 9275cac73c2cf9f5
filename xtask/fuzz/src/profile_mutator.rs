//! Mutates profile files field by field. A mutation of raw bytes would almost always fail a checksum, and so never
//! reach the analysis and the formats.

use prost::{
    Message,
    encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint},
};
use rand::{
    Rng, SeedableRng,
    rngs::SmallRng,
    seq::{IndexedMutRandom, IndexedRandom},
};
use rprofd_proto::{
    file::{Reader, Writer},
    v1::Record,
};

/// The bytes with which a profile file begins.
const MAGIC: &[u8] = b"RPROF\r\n\0";
/// The most files that one input stands for.
const MAX_FILES: usize = 3;
/// The share of mutations that are left to libFuzzer, which damages the framing.
const RAW_MUTATION_SHARE: f64 = 0.05;
/// The most mutations between two runs. A run takes milliseconds, so each should try much.
const MAX_MUTATIONS: usize = 12;
/// The highest field number in the schema of records.
const MAX_FIELD_NUMBER: u32 = 15;
/// How many mutations of a record are tried, in search of one that the schema accepts.
const MAX_ATTEMPTS: usize = 20;
/// How many bytes one mutation may add to a string.
const MAX_GROWTH: usize = 16;
const EXTREME_INTEGERS: [u64; 7] = [0, 1 << 22, (1 << 31) - 1, (1 << 32) - 1, (1 << 63) - 1, u64::MAX - 1, u64::MAX];
const EXTREME_FLOATS: [f64; 6] = [0.0, -1.0, f64::MIN_POSITIVE, f64::MAX, f64::INFINITY, f64::NAN];

/// The value of a field, as the wire format of Protocol Buffers gives it without a schema.
#[derive(Clone)]
enum Value {
    Integer(u64),
    Float(f64),
    /// A string, a packed list or a message.
    Bytes(Vec<u8>),
}

/// Splits `input` before each file header. An input with no header is one file.
pub fn split_files(input: &[u8]) -> Vec<&[u8]> {
    let later_starts = (1..input.len()).filter(|&at| input[at] == MAGIC[0] && input[at..].starts_with(MAGIC));
    let bounds: Vec<usize> = [0].into_iter().chain(later_starts.take(MAX_FILES - 1)).chain([input.len()]).collect();
    bounds.windows(2).map(|pair| &input[pair[0]..pair[1]]).collect()
}

/// Returns well-formed files that differ from `input` in a few places, or `None` to ask for a mutation of raw bytes.
pub fn mutate(input: &[u8], seed: u32) -> Option<Vec<u8>> {
    let random = &mut SmallRng::seed_from_u64(seed.into());
    if random.random_bool(RAW_MUTATION_SHARE) {
        return None;
    }
    let mut files: Vec<Vec<Record>> = split_files(input).into_iter().map(read_records).collect();
    if random.random_ratio(1, 50) {
        mutate_list(&mut files, random);
    } else {
        let index = random.random_range(0..files.len());
        for _ in 0..random.random_range(1..=MAX_MUTATIONS) {
            mutate_records(&mut files[index], random);
        }
    }
    let mut output = Vec::new();
    for records in files {
        let mut writer = Writer::new(&mut output).ok()?;
        records.iter().try_for_each(|record| writer.write(record)).ok()?;
    }
    Some(output)
}

/// The records of `file`, up to the first damage.
fn read_records(file: &[u8]) -> Vec<Record> {
    let Ok(mut reader) = Reader::new(file) else { return Vec::new() };
    std::iter::from_fn(|| reader.read().ok()?).collect()
}

fn mutate_records(records: &mut Vec<Record>, random: &mut SmallRng) {
    if records.is_empty() {
        records.push(Record::default());
    } else if random.random_ratio(1, 10) {
        mutate_list(records, random);
    } else if let Ok(record) = records.choose_weighted_mut(random, |record| record.encoded_len() + 1) {
        let bytes = record.encode_to_vec();
        let mut attempts = (0..MAX_ATTEMPTS).filter_map(|_| Record::decode(&*mutate_bytes(&bytes, random)).ok());
        if let Some(mutated) = attempts.find(|mutated| mutated != record) {
            *record = mutated;
        }
    }
}

/// Removes, repeats or moves one of `items`, which must not be empty.
fn mutate_list<T: Clone>(items: &mut Vec<T>, random: &mut SmallRng) {
    let (from, to) = (random.random_range(0..items.len()), random.random_range(0..items.len()));
    match random.random_range(0..3) {
        0 => {
            items.remove(from);
        }
        1 => items.insert(to, items[from].clone()),
        _ => items.swap(from, to),
    }
}

fn mutate_integer(old: u64, random: &mut SmallRng) -> u64 {
    match random.random_range(0..4) {
        0 => *EXTREME_INTEGERS.choose(random).expect("the list is not empty"),
        // Ids are small.
        1 => random.random_range(0..6),
        2 => old.wrapping_add_signed(random.random_range(-2..=2)),
        _ => random.random::<u64>() >> random.random_range(0..64),
    }
}

/// Mutates `bytes` as a message if they parse as one, and otherwise as a packed list or as a string.
fn mutate_bytes(bytes: &[u8], random: &mut SmallRng) -> Vec<u8> {
    if let Some(mut fields) = decode_fields(bytes).filter(|_| random.random_ratio(15, 16)) {
        mutate_fields(&mut fields, random);
        return encode_fields(&fields);
    }
    if random.random_bool(0.5) {
        let mut rest = bytes;
        let mut integers: Vec<u64> = std::iter::from_fn(|| decode_varint(&mut rest).ok()).collect();
        let at = random.random_range(0..=integers.len());
        match integers.get_mut(at) {
            Some(integer) => *integer = mutate_integer(*integer, random),
            None => integers.push(mutate_integer(0, random)),
        }
        let mut packed = Vec::new();
        for integer in integers {
            encode_varint(integer, &mut packed);
        }
        return packed;
    }
    let max_len = bytes.len() + MAX_GROWTH;
    let mut text = bytes.to_vec();
    text.resize(max_len, 0);
    let len = libfuzzer_sys::fuzzer_mutate(&mut text, bytes.len(), max_len);
    String::from_utf8_lossy(&text[..len]).into_owned().into_bytes()
}

fn mutate_fields(fields: &mut Vec<(u32, Value)>, random: &mut SmallRng) {
    if fields.is_empty() || random.random_ratio(1, 8) {
        let mut value =
            [Value::Integer(0), Value::Float(0.0), Value::Bytes(Vec::new())][random.random_range(0..3)].clone();
        mutate_value(&mut value, random);
        fields.push((random.random_range(1..=MAX_FIELD_NUMBER), value));
    } else if random.random_ratio(1, 16) {
        mutate_list(fields, random);
    } else {
        let at = random.random_range(0..fields.len());
        mutate_value(&mut fields[at].1, random);
    }
}

fn mutate_value(value: &mut Value, random: &mut SmallRng) {
    match value {
        Value::Integer(integer) => *integer = mutate_integer(*integer, random),
        Value::Float(float) => *float = *EXTREME_FLOATS.choose(random).expect("the list is not empty"),
        Value::Bytes(bytes) => *bytes = mutate_bytes(bytes, random),
    }
}

fn decode_fields(mut bytes: &[u8]) -> Option<Vec<(u32, Value)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(&mut bytes).ok()?;
        let value = match wire_type {
            WireType::Varint => Value::Integer(decode_varint(&mut bytes).ok()?),
            WireType::SixtyFourBit => Value::Float(f64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)),
            WireType::LengthDelimited => {
                let len = decode_varint(&mut bytes).ok()? as usize;
                Value::Bytes(bytes.split_off(..len)?.to_vec())
            }
            _ => return None,
        };
        fields.push((number, value));
    }
    Some(fields)
}

fn encode_fields(fields: &[(u32, Value)]) -> Vec<u8> {
    let mut output = Vec::new();
    for (number, value) in fields {
        match value {
            Value::Integer(integer) => {
                encode_key(*number, WireType::Varint, &mut output);
                encode_varint(*integer, &mut output);
            }
            Value::Float(float) => {
                encode_key(*number, WireType::SixtyFourBit, &mut output);
                output.extend(float.to_le_bytes());
            }
            Value::Bytes(bytes) => {
                encode_key(*number, WireType::LengthDelimited, &mut output);
                encode_varint(bytes.len() as u64, &mut output);
                output.extend(bytes);
            }
        }
    }
    output
}
