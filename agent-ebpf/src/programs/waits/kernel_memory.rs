//! Reads the kernel's structures at the offsets that the daemon has found. No such address leaves the daemon.

use aya_ebpf::helpers::{bpf_probe_read_kernel, generated};
use rprofd_shared::{Word, control::Control, wait::Field};

/// An address in the kernel, as a plain number.
#[derive(Clone, Copy, Eq, PartialEq)]
pub struct Pointer(pub u64);

impl<T> From<*const T> for Pointer {
    /// The verifier allows no arithmetic on a pointer, but takes a copy that a helper has made for a number.
    #[inline(always)]
    fn from(pointer: *const T) -> Self {
        Self(Self((&raw const pointer) as u64).load().unwrap_or(0))
    }
}

impl Pointer {
    /// Reads the integer at this address.
    #[inline(always)]
    pub fn load<T>(self) -> Option<T> {
        // SAFETY: the helper fails on a bad address, and only integers are read.
        unsafe { bpf_probe_read_kernel(self.0 as *const T) }.ok()
    }

    /// The address of the member that has this offset.
    #[inline(always)]
    pub fn at(self, offset: &Word) -> Self {
        Self(self.0.wrapping_add(offset.get()))
    }

    /// The address of a member. A member that this kernel lacks gets the null address, from which no read succeeds.
    #[inline(always)]
    pub fn member(self, control: &Control, field: Field) -> Self {
        let offset = control.waits.offsets[field as usize].get();
        Self(if offset == Field::MISSING { 0 } else { self.0.wrapping_add(offset) })
    }

    /// The address of the structure that has this address as its member `field`.
    #[inline(always)]
    pub fn container(self, control: &Control, field: Field) -> Self {
        Self(self.0.wrapping_sub(control.waits.offsets[field as usize].get()))
    }

    #[inline(always)]
    pub fn read<T>(self, control: &Control, field: Field) -> Option<T> {
        self.member(control, field).load()
    }

    /// Reads a member that is a pointer. A null pointer gives `None`.
    #[inline(always)]
    pub fn follow(self, control: &Control, field: Field) -> Option<Self> {
        self.read(control, field).filter(|&address| address != 0).map(Self)
    }

    /// Copies the C string at this address. The copy is empty if the address is bad.
    #[inline(always)]
    pub fn copy_string(self, into: &mut [u8]) {
        // SAFETY: the helper writes no more than the size given.
        unsafe { generated::bpf_probe_read_kernel_str(into.as_mut_ptr().cast(), into.len() as u32, self.0 as _) };
    }

    /// Copies the integers at this address. The copy is all zeros if the address is bad.
    #[inline(always)]
    pub fn copy_to<T>(self, into: &mut [T]) {
        // SAFETY: the helper writes no more than the size given.
        unsafe { generated::bpf_probe_read_kernel(into.as_mut_ptr().cast(), size_of_val(into) as u32, self.0 as _) };
    }
}
