//! The only part of the client that makes raw syscalls. Everything that it offers is safe to call.

#![allow(unsafe_code)]

pub mod inherited;
