//! The Kokkos helper: a Kokkos tool that reports each of Kokkos's events to the daemon.

mod callbacks;
#[path = "../../../../agent-ebpf/shared/src/kokkos.rs"]
#[expect(dead_code, reason = "the helper needs only the events")]
mod events;
mod fences;
mod hook;
mod span_events;
