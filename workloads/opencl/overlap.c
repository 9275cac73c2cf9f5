/* Programs that share their work between the host and an OpenCL device. The argument names the shape. Knob 0 shortens
 * the kernel `first`, or the transfer, and knob 1 the host's function `second`.
 *
 * PoCL's one worker thread gets a CPU of its own, so that it runs beside the host as a GPU does.
 */
#define CL_TARGET_OPENCL_VERSION 120
#include "../shapes/knobs.h"

#include <CL/cl.h>
#include <sched.h>

#define OK(call) REQUIRE((call) == CL_SUCCESS)
enum { CHUNK_BYTES = 4 << 20, CHUNKS = 10, TRANSFER_BYTES = 32 * CHUNK_BYTES };

static const char *source =
    "ulong burn(ulong x, ulong steps) { while (steps--) x = x * x + 1; return x; }"
    "kernel void first(global ulong *x, ulong steps) { x[0] = burn(x[0], steps); }"
    "kernel void fixed(global ulong *x, ulong steps) { x[1] = burn(x[1], steps); }";

static const char *shape;
static cl_command_queue queues[2];
static cl_kernel first_kernel, fixed_kernel;
static cl_mem large_buffer;
static char *host_data;
static cpu_set_t allowed_cpus;

/* Binds the calling thread, and those that it starts, to the allowed CPU with this index. */
static void bind_to_cpu(int index) {
    cpu_set_t one;
    CPU_ZERO(&one);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed_cpus) && index-- == 0) CPU_SET(cpu, &one);
    if (CPU_COUNT(&one)) REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
}

static void launch(int queue, cl_kernel kernel, double us, cl_event *after, cl_event *event) {
    static const size_t one = 1;
    cl_ulong steps = us * 800;
    OK(clSetKernelArg(kernel, 1, sizeof steps, &steps));
    OK(clEnqueueNDRangeKernel(queues[queue], kernel, 1, NULL, &one, &one, after != NULL, after, event));
    OK(clFlush(queues[queue]));
}

static void overlap(int kernel_us, int host_us) {
    launch(0, first_kernel, SCALED(kernel_us, 0), NULL, NULL);
    second(host_us);
    OK(clFinish(queues[0]));
}

/* The chunks are taken in turn from a large buffer, so that the caches serve a shorter transfer no better. */
static void transfer(void) {
    static size_t offset;
    for (int left = SCALED(CHUNKS, 0); left > 0; left--, offset = (offset + CHUNK_BYTES) % TRANSFER_BYTES)
        OK(clEnqueueWriteBuffer(queues[0], large_buffer, left == 1, offset, CHUNK_BYTES, host_data + offset, 0, NULL, NULL));
    launch(0, fixed_kernel, 3000, NULL, NULL);
    second(4000);
    OK(clFinish(queues[0]));
}

/* Two queues that are ordered by events. The host stays one round ahead of the device. */
static void pipeline(void) {
    static cl_event previous;
    cl_event produced, consumed;
    second(2500);
    launch(0, first_kernel, SCALED(3000, 0), previous ? &previous : NULL, &produced);
    launch(1, fixed_kernel, 1000, &produced, &consumed);
    if (previous) OK(clWaitForEvents(1, &previous) | clReleaseEvent(previous));
    OK(clReleaseEvent(produced));
    previous = consumed;
}

static void poll_for_end(void) {
    cl_event event;
    launch(0, first_kernel, SCALED(3000, 0), NULL, &event);
    for (cl_int status = CL_QUEUED; status != CL_COMPLETE;)
        OK(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
    OK(clReleaseEvent(event));
}

static void one_round(void) {
    if (!strcmp(shape, "device-limits")) overlap(4000, 2200);
    else if (!strcmp(shape, "device-hidden")) overlap(2200, 4000);
    else if (!strcmp(shape, "device-short")) overlap(400, 220);
    else if (!strcmp(shape, "device-transfer")) transfer();
    else if (!strcmp(shape, "device-pipeline")) pipeline();
    else if (!strcmp(shape, "device-polled")) poll_for_end();
    else REQUIRE(!"a known shape");
    progress();
}

static void *work(void *unused) {
    for (;;) one_round();
}

int main(int count, char **arguments) {
    REQUIRE(count == 2 && sched_getaffinity(0, sizeof allowed_cpus, &allowed_cpus) == 0);
    shape = arguments[1];
    install_knobs();
    setenv("POCL_MAX_PTHREAD_COUNT", "1", 1);
    bind_to_cpu(1);
    cl_platform_id platform;
    cl_device_id device;
    OK(clGetPlatformIDs(1, &platform, NULL));
    OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    OK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, 2 * sizeof(cl_ulong), NULL, NULL);
    first_kernel = clCreateKernel(program, "first", NULL), fixed_kernel = clCreateKernel(program, "fixed", NULL);
    OK(clSetKernelArg(first_kernel, 0, sizeof buffer, &buffer) | clSetKernelArg(fixed_kernel, 0, sizeof buffer, &buffer));
    for (int index = 0; index < 2; index++) queues[index] = clCreateCommandQueue(context, device, 0, NULL);
    large_buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, TRANSFER_BYTES, NULL, NULL);
    host_data = memset(malloc(TRANSFER_BYTES), 1, TRANSFER_BYTES);
    bind_to_cpu(0);
    /* A kernel is compiled when it first runs. */
    one_round(), one_round();
    start(work, 0);
    /* The worker goes on calling OpenCL, so the driver's destructors must not run. */
    on_exit((void (*)(int, void *))_exit, NULL);
    serve_input(turn_knobs);
}
