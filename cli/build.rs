//! Chooses the glibc to link against.

#[path = "../xtask/dist/sysroot.rs"]
mod sysroot;

fn main() {
    sysroot::link_if_named();
}
