//! Empties an eBPF hash map with few syscalls, which aya cannot.

use std::{
    io, mem,
    os::fd::{AsFd, AsRawFd},
};

use aya::maps::MapData;
use aya_obj::generated::{bpf_attr, bpf_cmd};
use zerocopy::FromBytes;

use super::checked;

const ENTRIES_IN_CALL: usize = 1024;

/// Removes and returns all entries of a hash map whose values are shared by all CPUs.
pub fn drain_hash_map<K: FromBytes + Copy, V: FromBytes + Copy>(map: &MapData) -> io::Result<Vec<(K, V)>> {
    let info = map.info().map_err(io::Error::other)?;
    let has_layout = (info.key_size() as usize, info.value_size() as usize) == (size_of::<K>(), size_of::<V>());
    assert!(has_layout && info.map_type().is_ok_and(|kind| kind == aya::maps::MapType::Hash));
    let (mut keys, mut values) = (vec![K::new_zeroed(); ENTRIES_IN_CALL], vec![V::new_zeroed(); ENTRIES_IN_CALL]);
    let (mut entries, mut next_bucket) = (Vec::new(), 0u32);
    loop {
        // SAFETY: the attributes are integers, which the kernel wants zeroed. The buffers have room for `count` keys and
        // values of the map's sizes, any bytes are valid in them, and all three pointers outlive the call.
        let (result, count) = unsafe {
            let mut attributes: bpf_attr = mem::zeroed();
            let batch = &mut attributes.batch;
            (batch.map_fd, batch.count) = (map.fd().as_fd().as_raw_fd() as u32, ENTRIES_IN_CALL as u32);
            (batch.keys, batch.values) = (keys.as_mut_ptr() as u64, values.as_mut_ptr() as u64);
            batch.in_batch = (&raw mut next_bucket) as u64;
            batch.out_batch = batch.in_batch;
            let command = bpf_cmd::BPF_MAP_LOOKUP_AND_DELETE_BATCH as u32;
            let result = libc::syscall(libc::SYS_bpf, command, &raw mut attributes, size_of::<bpf_attr>());
            (checked(result), attributes.batch.count as usize)
        };
        // The kernel returns the last entries together with ENOENT.
        let is_last = result.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ENOENT));
        if !is_last {
            result?;
        }
        entries.extend(keys.iter().copied().zip(values.iter().copied()).take(count));
        if is_last {
            return Ok(entries);
        }
    }
}
