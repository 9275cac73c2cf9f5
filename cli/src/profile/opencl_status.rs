//! The names of OpenCL's status codes.

/// The names of the codes -1, -2 and so on, without the prefix `CL_`.
const FAILURES: &str = "DEVICE_NOT_FOUND DEVICE_NOT_AVAILABLE COMPILER_NOT_AVAILABLE MEM_OBJECT_ALLOCATION_FAILURE \
    OUT_OF_RESOURCES OUT_OF_HOST_MEMORY PROFILING_INFO_NOT_AVAILABLE MEM_COPY_OVERLAP IMAGE_FORMAT_MISMATCH \
    IMAGE_FORMAT_NOT_SUPPORTED BUILD_PROGRAM_FAILURE MAP_FAILURE MISALIGNED_SUB_BUFFER_OFFSET \
    EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST COMPILE_PROGRAM_FAILURE LINKER_NOT_AVAILABLE LINK_PROGRAM_FAILURE \
    DEVICE_PARTITION_FAILED KERNEL_ARG_INFO_NOT_AVAILABLE";
/// The names of the codes -30, -31 and so on, without the prefix `CL_INVALID_`.
const INVALID: &str = "VALUE DEVICE_TYPE PLATFORM DEVICE CONTEXT QUEUE_PROPERTIES COMMAND_QUEUE HOST_PTR MEM_OBJECT \
    IMAGE_FORMAT_DESCRIPTOR IMAGE_SIZE SAMPLER BINARY BUILD_OPTIONS PROGRAM PROGRAM_EXECUTABLE KERNEL_NAME \
    KERNEL_DEFINITION KERNEL ARG_INDEX ARG_VALUE ARG_SIZE KERNEL_ARGS WORK_DIMENSION WORK_GROUP_SIZE WORK_ITEM_SIZE \
    GLOBAL_OFFSET EVENT_WAIT_LIST EVENT OPERATION GL_OBJECT BUFFER_SIZE MIP_LEVEL GLOBAL_WORK_SIZE PROPERTY \
    IMAGE_DESCRIPTOR COMPILER_OPTIONS LINKER_OPTIONS DEVICE_PARTITION_COUNT PIPE_SIZE DEVICE_QUEUE SPEC_ID";

/// Returns the name of a status code. The daemon records 1 for a call that returned null and whose status the program
/// did not ask for.
pub fn name(status: i32) -> String {
    let find = |names: &'static str, first: i32| {
        names.split_whitespace().nth(usize::try_from(first.checked_sub(status)?).ok()?)
    };
    match (find(FAILURES, -1), find(INVALID, -30)) {
        (Some(name), _) => format!("CL_{name}"),
        (_, Some(name)) => format!("CL_INVALID_{name}"),
        _ if status == 1 => "NULL".to_owned(),
        _ => format!("status {status}"),
    }
}
