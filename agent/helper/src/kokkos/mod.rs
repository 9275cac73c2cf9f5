//! The Kokkos helper: a Kokkos tool that passes each of Kokkos's events to a probe.

mod callbacks;
#[path = "../../../../agent-ebpf/shared/src/kokkos.rs"]
#[expect(dead_code, reason = "the helper needs only the events")]
mod events;
mod fences;
mod hook;
