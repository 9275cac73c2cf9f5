//! The entry points of OpenCL in a module, and what has to be known of each to tell whether a call has failed.

use rprofd_code::Symbol;
use rprofd_shared::probe::Action;

use crate::parser::Module;

/// The functions that return a handle or an address, each with the position of the argument that gets its status.
/// Those of extensions that are not listed begin with `clCreate`, and fail with no known status.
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
/// These return a status, though they create something.
const CREATE_WITH_STATUS: [&str; 2] = ["clCreateKernelsInProgram", "clCreateSubDevices"];
/// These enqueue no work for the device, or none that the helper times.
const NO_COMMANDS: [&str; 5] = ["Marker", "Barrier", "WaitForEvents", "Acquire", "Release"];
const ASKED_OF_DRIVERS: &str = "clIcdGetPlatformIDsKHR";

pub struct Function {
    pub name: String,
    pub enqueues_command: bool,
    /// `None` if it returns a status.
    status_argument: Option<u8>,
}

impl Function {
    pub fn new(name: &str) -> Self {
        let listed = STATUS_ARGUMENTS.iter().find(|(listed, _)| *listed == name).map(|&(_, position)| position);
        let creates = name.starts_with("clCreate") && !CREATE_WITH_STATUS.iter().any(|other| name.starts_with(other));
        let is_command = |rest: &str| !NO_COMMANDS.iter().any(|other| rest.starts_with(other));
        Self {
            name: name.to_owned(),
            enqueues_command: name.strip_prefix("clEnqueue").is_some_and(is_command),
            status_argument: listed.or(creates.then_some(0)),
        }
    }

    pub fn can_fail(&self) -> bool {
        self.name != "clSVMFree"
    }

    /// The position of the argument that its entry probe reads, counted from one, or zero.
    pub fn argument_read(&self) -> u8 {
        if self.enqueues_command { 1 } else { self.status_argument.unwrap_or(0) }
    }

    pub fn on_entry(&self, wants_helper: bool) -> Action {
        let asks = if wants_helper && self.enqueues_command { Action::ENQUEUES } else { 0 };
        Action::new(Action::ENTER_CALL, self.status_argument.unwrap_or(0) | asks)
    }

    pub fn on_return(&self) -> Action {
        Action::new(Action::LEAVE_CALL, self.status_argument.map_or(0, |_| Action::RETURNS_HANDLE))
    }
}

/// Empty unless programs call OpenCL through this module. A driver may have the same names, behind the loader.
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
    if has("clEnqueueNDRangeKernel") && !has(ASKED_OF_DRIVERS) { all } else { Vec::new() }
}

/// Only behind an ICD loader does every object begin with the address of a dispatch table.
pub fn is_icd_loader(module: &Module) -> bool {
    module.rodata_contains(ASKED_OF_DRIVERS)
}

/// As OpenCL names it, less `CL_COMMAND_`.
pub fn command_type(number: u32) -> &'static str {
    const TYPES: &str = "NDRANGE_KERNEL TASK NATIVE_KERNEL READ_BUFFER WRITE_BUFFER COPY_BUFFER READ_IMAGE WRITE_IMAGE \
        COPY_IMAGE COPY_IMAGE_TO_BUFFER COPY_BUFFER_TO_IMAGE MAP_BUFFER MAP_IMAGE UNMAP_MEM_OBJECT MARKER \
        ACQUIRE_GL_OBJECTS RELEASE_GL_OBJECTS READ_BUFFER_RECT WRITE_BUFFER_RECT COPY_BUFFER_RECT USER BARRIER \
        MIGRATE_MEM_OBJECTS FILL_BUFFER FILL_IMAGE SVM_FREE SVM_MEMCPY SVM_MEMFILL SVM_MAP SVM_UNMAP SVM_MIGRATE_MEM";
    TYPES.split_whitespace().nth(number.wrapping_sub(0x11f0) as usize).unwrap_or("UNKNOWN")
}
