//! Finds the entry points of OpenCL in a module, and knows how each reports that a call has failed.

use rprofd_code::Symbol;
use rprofd_shared::{
    opencl::{ENQUEUES, HOOKED_FUNCTIONS, RETURNS_HANDLE},
    probe::Action,
};

use crate::parser::Module;

/// The functions that do not return a status, each with the position, from one, of the argument through which it gives
/// its status, or zero if it has none. An unlisted function that begins with `clCreate` belongs to an extension: it is
/// taken to return a handle, and its failures have no known status.
const STATUS_ARGUMENTS: [(&str, u8); 33] = [
    ("clCloneKernel", 2),
    ("clCreateBuffer", 5),
    ("clCreateBufferWithProperties", 6),
    ("clCreateCommandQueue", 4),
    ("clCreateCommandQueueWithProperties", 4),
    ("clCreateContext", 6),
    ("clCreateContextFromType", 5),
    ("clCreateFromGLBuffer", 4),
    ("clCreateFromGLRenderbuffer", 4),
    ("clCreateFromGLTexture", 6),
    ("clCreateFromGLTexture2D", 6),
    ("clCreateFromGLTexture3D", 6),
    ("clCreateImage", 6),
    ("clCreateImage2D", 8),
    ("clCreateImage3D", 10),
    ("clCreateImageWithProperties", 7),
    ("clCreateKernel", 3),
    ("clCreatePipe", 6),
    ("clCreateProgramWithBinary", 7),
    ("clCreateProgramWithBuiltInKernels", 5),
    ("clCreateProgramWithIL", 4),
    ("clCreateProgramWithSource", 5),
    ("clCreateSampler", 5),
    ("clCreateSamplerWithProperties", 3),
    ("clCreateSubBuffer", 5),
    ("clCreateUserEvent", 2),
    ("clEnqueueMapBuffer", 10),
    ("clEnqueueMapImage", 12),
    ("clGetExtensionFunctionAddress", 0),
    ("clGetExtensionFunctionAddressForPlatform", 0),
    ("clLinkProgram", 9),
    ("clSVMAlloc", 0),
    ("clSVMFree", 0),
];
/// The functions that return a status although their names begin with `clCreate`.
const CREATE_WITH_STATUS: [&str; 2] = ["clCreateKernelsInProgram", "clCreateSubDevices"];
/// What follows `clEnqueue` in the names of functions that enqueue no work for the device, or none that the helper times.
const NON_COMMAND_ENQUEUES: [&str; 5] = ["Marker", "Barrier", "WaitForEvents", "Acquire", "Release"];
/// The function that every driver exports, and that an ICD loader looks up by name.
const DRIVER_ENTRY_POINT: &str = "clIcdGetPlatformIDsKHR";
/// The value of `CL_COMMAND_NDRANGE_KERNEL`, from which the command types are numbered consecutively.
const FIRST_COMMAND_TYPE: u32 = 0x11f0;
const COMMAND_TYPES: [&str; 31] = [
    "NDRANGE_KERNEL",
    "TASK",
    "NATIVE_KERNEL",
    "READ_BUFFER",
    "WRITE_BUFFER",
    "COPY_BUFFER",
    "READ_IMAGE",
    "WRITE_IMAGE",
    "COPY_IMAGE",
    "COPY_IMAGE_TO_BUFFER",
    "COPY_BUFFER_TO_IMAGE",
    "MAP_BUFFER",
    "MAP_IMAGE",
    "UNMAP_MEM_OBJECT",
    "MARKER",
    "ACQUIRE_GL_OBJECTS",
    "RELEASE_GL_OBJECTS",
    "READ_BUFFER_RECT",
    "WRITE_BUFFER_RECT",
    "COPY_BUFFER_RECT",
    "USER",
    "BARRIER",
    "MIGRATE_MEM_OBJECTS",
    "FILL_BUFFER",
    "FILL_IMAGE",
    "SVM_FREE",
    "SVM_MEMCPY",
    "SVM_MEMFILL",
    "SVM_MAP",
    "SVM_UNMAP",
    "SVM_MIGRATE_MEM",
];

/// An entry point of OpenCL.
pub struct Function {
    pub name: String,
    pub enqueues_command: bool,
    /// The function's index in [`HOOKED_FUNCTIONS`], if the helper times it.
    pub hook: Option<usize>,
    /// The position of the status argument, as in [`STATUS_ARGUMENTS`]. `None` if the function returns its status.
    status_argument: Option<u8>,
}

impl Function {
    pub fn new(name: &str) -> Self {
        let listed = STATUS_ARGUMENTS.iter().find(|(listed, _)| *listed == name).map(|&(_, position)| position);
        let creates = name.starts_with("clCreate") && !CREATE_WITH_STATUS.iter().any(|other| name.starts_with(other));
        let is_command = |rest: &str| !NON_COMMAND_ENQUEUES.iter().any(|other| rest.starts_with(other));
        Self {
            name: name.to_owned(),
            enqueues_command: name.strip_prefix("clEnqueue").is_some_and(is_command),
            hook: HOOKED_FUNCTIONS.iter().position(|&(_, hooked)| hooked == name),
            status_argument: listed.or(creates.then_some(0)),
        }
    }

    /// Whether a call can fail. `clSVMFree` returns nothing, so the status that its probe reads has no meaning.
    pub fn can_fail(&self) -> bool {
        self.name != "clSVMFree"
    }

    /// Returns the position, from one, of the argument that the function's entry probe needs, or zero if it needs none.
    pub fn probed_argument(&self) -> u8 {
        if self.enqueues_command { 1 } else { self.status_argument.unwrap_or(0) }
    }

    /// Returns the action of the entry probe. With `wants_helper`, enqueueing on a driver that is not hooked holds the thread.
    pub fn entry_action(&self, wants_helper: bool) -> Action {
        let enqueues = if wants_helper && self.enqueues_command { ENQUEUES } else { 0 };
        Action::new(Action::ENTER_OPENCL_CALL, self.status_argument.unwrap_or(0) | enqueues)
    }

    pub fn return_action(&self) -> Action {
        Action::new(Action::LEAVE_OPENCL_CALL, if self.status_argument.is_some() { RETURNS_HANDLE } else { 0 })
    }
}

/// Returns the entry points of `module`, if programs call OpenCL through it. The list is empty for a driver, which may
/// have functions of the same names but is called through the ICD loader.
pub fn entry_points(module: &Module) -> Vec<Symbol<'_>> {
    let is_entry = |name: &str| {
        let is_word = |rest: &str| rest.chars().all(|letter| letter.is_ascii_alphanumeric());
        name.strip_prefix("cl").is_some_and(|rest| rest.starts_with(char::is_uppercase) && is_word(rest))
    };
    if !module.symbol_names_contain("clEnqueueNDRangeKernel") {
        return Vec::new();
    }
    let mut all: Vec<Symbol> = module.functions().filter(|symbol| is_entry(&symbol.name)).collect();
    all.dedup_by_key(|symbol| symbol.addresses.start);
    let has = |name: &str| all.iter().any(|symbol| symbol.name == name);
    if has("clEnqueueNDRangeKernel") && !has(DRIVER_ENTRY_POINT) { all } else { Vec::new() }
}

/// Whether `module` is an ICD loader. Only behind an ICD loader does every OpenCL object begin with the address of a
/// dispatch table.
pub fn is_icd_loader(module: &Module) -> bool {
    module.rodata_contains(DRIVER_ENTRY_POINT)
}

/// Returns OpenCL's name for a command type, without the prefix `CL_COMMAND_`.
pub fn command_type_name(command_type: u32) -> &'static str {
    COMMAND_TYPES.get(command_type.wrapping_sub(FIRST_COMMAND_TYPE) as usize).unwrap_or(&"UNKNOWN")
}

/// The inverse of [`command_type_name`].
pub fn command_type_named(name: &str) -> Option<u32> {
    COMMAND_TYPES.iter().position(|&known| known == name).map(|index| FIRST_COMMAND_TYPE + index as u32)
}
