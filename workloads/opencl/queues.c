// Does OpenCL work when it is asked to, and checks every result and query. Each line of input is a word and a
// count. The first word of each answer depends only on the results, and on what OpenCL's queries return.
//
// Arguments: any of "profiled" and "unordered", which are the properties of its queues, and "early", which makes the
// driver answer a query for a time that has not come with zero, as older versions of rusticl do.
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(holds) ((holds) ? (void)0 : (printf("failed at line %d\n", __LINE__), exit(1)))
#define OK(call) CHECK((call) == CL_SUCCESS)
enum { WORDS = 1024, BYTES = WORDS * sizeof(cl_uint), SIDE = 16, THREADS = 3 };

static const char *source =
    "uint churn(uint x, uint turns) { while (turns--) x = (x ^ x >> 15) * 2246822519u + 1; return x; }"
    "kernel void light(global uint *x, uint turns) { x[0] = churn(x[0], turns); }"
    "kernel void heavy(global uint *x, uint turns) { x[0] = churn(x[0] + 7, 4 * turns); }";

static cl_context context;
static cl_device_id device;
static cl_program program;
static cl_command_queue_properties properties;
static cl_uint turns = 50000;
static const size_t one = 1;

// A queue, with the buffer and the kernels that one thread uses on it.
struct lane {
  cl_command_queue queue;
  cl_mem buffer;
  cl_kernel light, heavy;
  long count;
  cl_uint result;
};

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

static struct lane open_lane(void) {
  struct lane lane = {clCreateCommandQueue(context, device, properties, NULL),
                      clCreateBuffer(context, CL_MEM_READ_WRITE, BYTES, NULL, NULL),
                      clCreateKernel(program, "light", NULL), clCreateKernel(program, "heavy", NULL)};
  OK(clSetKernelArg(lane.light, 0, sizeof(cl_mem), &lane.buffer));
  OK(clSetKernelArg(lane.heavy, 0, sizeof(cl_mem), &lane.buffer));
  return lane;
}

static void close_lane(struct lane *lane) {
  OK(clReleaseKernel(lane->light) | clReleaseKernel(lane->heavy));
  OK(clReleaseMemObject(lane->buffer) | clReleaseCommandQueue(lane->queue));
}

// Orders the next command after all before it.
static void fence(struct lane *lane) {
  if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) OK(clEnqueueBarrierWithWaitList(lane->queue, 0, NULL, NULL));
}

static void reset(struct lane *lane) {
  static const cl_uint zeros[WORDS];
  OK(clSetKernelArg(lane->light, 1, sizeof turns, &turns) | clSetKernelArg(lane->heavy, 1, sizeof turns, &turns));
  OK(clEnqueueWriteBuffer(lane->queue, lane->buffer, CL_TRUE, 0, BYTES, zeros, 0, NULL, NULL));
}

static void launch(struct lane *lane, cl_kernel kernel, cl_event *after, cl_event *event) {
  OK(clEnqueueNDRangeKernel(lane->queue, kernel, 1, NULL, &one, &one, after != NULL, after, event));
}

static cl_uint result(struct lane *lane) {
  fence(lane);
  OK(clEnqueueReadBuffer(lane->queue, lane->buffer, CL_TRUE, 0, sizeof(cl_uint), &lane->result, 0, NULL, NULL));
  return lane->result;
}

// Launches pairs of kernels without asking for events. The result depends on the order of the kernels.
__attribute__((noinline)) void *kernels(void *argument) {
  struct lane *lane = argument;
  reset(lane);
  for (long index = 0; index < lane->count; index++) {
    launch(lane, lane->light, NULL, NULL), fence(lane);
    launch(lane, lane->heavy, NULL, NULL), fence(lane);
    if (index % 64 == 63) OK(clFinish(lane->queue));
  }
  return result(lane), NULL;
}

// Checks the answers to queries on an event, releases it, and returns its duration if the queue has profiling.
static cl_ulong examine(struct lane *lane, cl_event event, cl_command_type expected) {
  cl_command_queue queue;
  cl_command_queue_properties seen;
  cl_command_type type;
  cl_int status, wanted = properties & CL_QUEUE_PROFILING_ENABLE ? CL_SUCCESS : CL_PROFILING_INFO_NOT_AVAILABLE;
  cl_ulong start = 0, end = 0;
  OK(clRetainEvent(event) | clReleaseEvent(event));
  OK(clGetEventInfo(event, CL_EVENT_COMMAND_QUEUE, sizeof queue, &queue, NULL));
  OK(clGetEventInfo(event, CL_EVENT_COMMAND_TYPE, sizeof type, &type, NULL));
  OK(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
  OK(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof seen, &seen, NULL));
  CHECK(queue == lane->queue && type == expected && status == CL_COMPLETE && seen == properties);
  CHECK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL) == wanted);
  CHECK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL) == wanted);
  OK(clReleaseEvent(event));
  return end - start;
}

static int compare(const void *a, const void *b) {
  return (*(cl_ulong *)a > *(cl_ulong *)b) - (*(cl_ulong *)a < *(cl_ulong *)b);
}

// Waits for each kernel by its event, and returns their median duration.
static cl_ulong events(struct lane *lane) {
  cl_ulong *times = calloc(lane->count, sizeof *times);
  reset(lane);
  for (long index = 0; index < lane->count; index++) {
    cl_event event;
    launch(lane, lane->heavy, NULL, &event);
    OK(clWaitForEvents(1, &event));
    times[index] = examine(lane, event, CL_COMMAND_NDRANGE_KERNEL);
  }
  qsort(times, lane->count, sizeof *times, compare);
  cl_ulong median = (times[(lane->count - 1) / 2] + times[lane->count / 2]) / 2;
  return free(times), result(lane), median;
}

static void CL_CALLBACK open_gate(cl_event event, cl_int status, void *gate) {
  OK(clSetUserEventStatus(gate, CL_COMPLETE) | clReleaseEvent(gate));
}

// The heavy kernel waits for a user event, which the light kernel's callback completes. On an out-of-order queue, the
// light kernel is enqueued second.
static void gated(struct lane *lane) {
  reset(lane);
  for (long index = 0; index < lane->count; index++) {
    cl_event gate = clCreateUserEvent(context, NULL), opener, last;
    int unordered = properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
    if (unordered) launch(lane, lane->heavy, &gate, &last);
    launch(lane, lane->light, NULL, &opener);
    if (!unordered) launch(lane, lane->heavy, &gate, &last);
    OK(clSetEventCallback(opener, CL_COMPLETE, open_gate, gate));
    OK(clWaitForEvents(1, &last));
    OK(clReleaseEvent(opener) | clReleaseEvent(last));
  }
  result(lane);
}

// Enqueues each kind of memory command once. A command on a buffer moves BYTES, and one on an image a quarter of that.
static void transfers(struct lane *lane) {
  cl_command_queue queue = lane->queue;
  cl_uint words[WORDS], pattern = 5, *mapped, *shared = clSVMAlloc(context, CL_MEM_READ_WRITE, BYTES, 0);
  size_t origin[3] = {0}, rows[3] = {BYTES / 4, 4, 1}, pixels[3] = {SIDE, SIDE, 1}, pitch;
  cl_image_format format = {CL_R, CL_UNSIGNED_INT32};
  cl_image_desc shape = {CL_MEM_OBJECT_IMAGE2D, SIDE, SIDE};
  cl_mem a = lane->buffer, b = clCreateBuffer(context, CL_MEM_READ_WRITE, BYTES, NULL, NULL);
  cl_mem image = clCreateImage(context, 0, &format, &shape, NULL, NULL);
  cl_mem other = clCreateImage(context, 0, &format, &shape, NULL, NULL);
  cl_event event;
  cl_int status;
#define THEN(call) OK(call), fence(lane)
  THEN(clEnqueueFillBuffer(queue, a, &pattern, 4, 0, BYTES, 0, NULL, NULL));
  THEN(clEnqueueCopyBuffer(queue, a, b, 0, 0, BYTES, 0, NULL, NULL));
  mapped = clEnqueueMapBuffer(queue, b, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, BYTES, 0, NULL, &event, &status);
  OK(status), examine(lane, event, CL_COMMAND_MAP_BUFFER), mapped[0] += 1;
  THEN(clEnqueueUnmapMemObject(queue, b, mapped, 0, NULL, NULL));
  THEN(clEnqueueCopyBufferRect(queue, b, a, origin, origin, rows, 0, 0, 0, 0, 0, NULL, NULL));
  OK(clEnqueueReadBufferRect(queue, a, CL_TRUE, origin, origin, rows, 0, 0, 0, 0, words, 0, NULL, &event));
  examine(lane, event, CL_COMMAND_READ_BUFFER_RECT), words[0] *= 3;
  THEN(clEnqueueWriteBufferRect(queue, b, CL_TRUE, origin, origin, rows, 0, 0, 0, 0, words, 0, NULL, NULL));
  THEN(clEnqueueFillImage(queue, other, (cl_uint[4]){9}, origin, pixels, 0, NULL, NULL));
  THEN(clEnqueueCopyBufferToImage(queue, b, image, 0, origin, pixels, 0, NULL, NULL));
  THEN(clEnqueueCopyImage(queue, image, other, origin, origin, pixels, 0, NULL, NULL));
  mapped = clEnqueueMapImage(queue, other, CL_TRUE, CL_MAP_READ, origin, pixels, &pitch, NULL, 0, NULL, NULL, &status);
  OK(status), CHECK(mapped[0] == 18);
  THEN(clEnqueueUnmapMemObject(queue, other, mapped, 0, NULL, NULL));
  THEN(clEnqueueReadImage(queue, other, CL_TRUE, origin, pixels, 0, 0, words, 0, NULL, NULL));
  THEN(clEnqueueSVMMemFill(queue, shared, &pattern, 4, BYTES, 0, NULL, NULL));
  THEN(clEnqueueSVMMemcpy(queue, CL_TRUE, shared, words, BYTES, 0, NULL, NULL));
  THEN(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, shared, BYTES, 0, NULL, NULL));
  words[0] = shared[0] + shared[1];
  THEN(clEnqueueSVMUnmap(queue, shared, 0, NULL, NULL));
  THEN(clEnqueueSVMFree(queue, 1, (void **)&shared, NULL, NULL, 0, NULL, NULL));
  THEN(clEnqueueWriteImage(queue, image, CL_TRUE, origin, pixels, 0, 0, words, 0, NULL, NULL));
  THEN(clEnqueueCopyImageToBuffer(queue, image, a, origin, pixels, 0, 0, NULL, NULL));
  THEN(clEnqueueMigrateMemObjects(queue, 1, &a, 0, 0, NULL, NULL));
  CHECK(result(lane) == 23);
  OK(clReleaseMemObject(b) | clReleaseMemObject(image) | clReleaseMemObject(other));
}

// Makes calls that fail. A refused command must not leave the queue waiting for the events in the command's wait list.
static void errors(struct lane *lane) {
  cl_event never = clCreateUserEvent(context, NULL);
  cl_int status;
  reset(lane);
  for (long index = 0; index < lane->count; index++) {
    CHECK(clEnqueueNDRangeKernel(lane->queue, lane->light, 9, NULL, &one, NULL, 1, &never, NULL) ==
          CL_INVALID_WORK_DIMENSION);
    CHECK(!clCreateBuffer(context, 0, 0, NULL, &status) && status == CL_INVALID_BUFFER_SIZE);
    CHECK(!clCreateKernel(program, "none", NULL));
  }
  result(lane);
  OK(clSetUserEventStatus(never, CL_COMPLETE) | clReleaseEvent(never));
}

// Runs kernels on several threads, each with a queue that is created and released here.
static void threads(struct lane *lane) {
  struct lane lanes[THREADS];
  pthread_t ids[THREADS];
  for (int index = 0; index < THREADS; index++) lanes[index] = open_lane(), lanes[index].count = lane->count;
  for (int index = 0; index < THREADS; index++) pthread_create(ids + index, NULL, kernels, lanes + index);
  for (int index = 0; index < THREADS; index++) pthread_join(ids[index], NULL), close_lane(lanes + index);
  CHECK(lanes[0].result == lanes[1].result && lanes[1].result == lanes[2].result);
  lane->result = lanes[0].result;
}

static pthread_barrier_t together;

static void *launch_twice(void *argument) {
  struct lane *lane = argument;
  pthread_barrier_wait(&together);
  launch(lane, lane->light, NULL, NULL), launch(lane, lane->light, NULL, NULL);
  return NULL;
}

// Threads begin at one moment on a new in-order queue. If two of their kernels overlap, the work of one is lost.
static void one_queue(struct lane *lane) {
  pthread_t ids[THREADS];
  pthread_barrier_init(&together, NULL, THREADS);
  reset(lane);
  for (long round = 0; round < lane->count; round++) {
    struct lane common = *lane;
    common.queue = clCreateCommandQueue(context, device, 0, NULL);
    for (int index = 0; index < THREADS; index++) pthread_create(ids + index, NULL, launch_twice, &common);
    for (int index = 0; index < THREADS; index++) pthread_join(ids[index], NULL);
    OK(clFinish(common.queue) | clReleaseCommandQueue(common.queue));
  }
  result(lane);
}

// Work on the host between kernels, which is the bottleneck of the `host` command.
__attribute__((noinline)) void host_work(void) {
  for (volatile long turn = 0; turn < 1500000; turn++) {}
}

static void finish_each(struct lane *lane, int with_host_work) {
  reset(lane);
  for (long index = 0; index < lane->count; index++) {
    if (with_host_work) host_work();
    launch(lane, lane->light, NULL, NULL);
    OK(clFinish(lane->queue));
  }
}

enum { PROFILING_ENTRY = 45, KERNEL_ENTRY = 59 };

// The table through which the loader calls the driver. With cl_khr_icd 2.0, the driver's own begins with a tag.
static void **dispatch_table(void *object) {
  void ***tables = object;
  return tables[0][0] == (void *)0x4f50454e434c3331 && tables[1] ? tables[1] : tables[0];
}

static void set_entry(void *object, int index, void *function) {
  void **entry = dispatch_table(object) + index;
  OK(mprotect((void *)((size_t)entry & -4096), 4096, PROT_READ | PROT_WRITE));
  *entry = function;
}

static __typeof__(clGetEventProfilingInfo) *get_time;

static cl_int answer_early(cl_event event, cl_profiling_info name, size_t size, void *value, size_t *size_out) {
  if (get_time(event, name, size, value, size_out) != CL_SUCCESS) memset(value, 0, size);
  return CL_SUCCESS;
}

// A child process makes calls that need none of the driver's threads.
static void call_in_child(struct lane *lane) {
  int status;
  if (fork() == 0) {
    for (long index = 0; index < lane->count; index++) OK(clRetainKernel(lane->light));
    _exit(0);
  }
  CHECK(wait(&status) > 0 && status == 0);
}

int main(int count, char **arguments) {
  cl_platform_id platforms[5] = {0};
  char finish_code[32];
  memcpy(finish_code, clFinish, sizeof finish_code);
  OK(clGetPlatformIDs(4, platforms, NULL));
  cl_platform_id platform = platforms[0];
  void *enqueue_kernel = dispatch_table(platform)[KERNEL_ENTRY];
  get_time = dispatch_table(platform)[PROFILING_ENTRY];
  for (int index = 1; index < count; index++) {
    if (!strcmp(arguments[index], "profiled")) properties |= CL_QUEUE_PROFILING_ENABLE;
    if (!strcmp(arguments[index], "unordered")) properties |= CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
    if (!strcmp(arguments[index], "early")) set_entry(platform, PROFILING_ENTRY, answer_early);
  }
  OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
  context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  OK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
  struct lane lane = open_lane();
  cl_event kept = NULL;
  lane.count = 1, kernels(&lane);
  setvbuf(stdout, NULL, _IOLBF, 0);
  puts("ready");

  for (char word[16]; scanf("%15s %ld", word, &lane.count) == 2;) {
    double began = now();
    cl_ulong detail = 0;
    if (!strcmp(word, "turns")) turns = lane.count;
    if (!strcmp(word, "kernels")) kernels(&lane);
    if (!strcmp(word, "events")) detail = events(&lane);
    if (!strcmp(word, "gated")) gated(&lane);
    if (!strcmp(word, "transfers")) transfers(&lane);
    if (!strcmp(word, "errors")) errors(&lane);
    if (!strcmp(word, "threads")) threads(&lane);
    if (!strcmp(word, "shared")) one_queue(&lane);
    if (!strcmp(word, "keep")) reset(&lane), launch(&lane, lane.light, NULL, &kept), result(&lane);
    if (!strcmp(word, "examine")) examine(&lane, kept, CL_COMMAND_NDRANGE_KERNEL);
    if (!strcmp(word, "host") || !strcmp(word, "finishes")) finish_each(&lane, word[0] == 'h');
    // Every event and every queue holds a reference to the context.
    if (!strcmp(word, "references"))
      OK(clFinish(lane.queue) | clGetContextInfo(context, CL_CONTEXT_REFERENCE_COUNT, 4, &detail, NULL));
    if (!strcmp(word, "table"))
      for (cl_platform_id *one = platforms; *one; one++)
        for (int index = 0; index < 140; index++) detail += (size_t)dispatch_table(*one)[index] % 1000003;
    if (!strcmp(word, "tagged")) detail = dispatch_table(lane.queue) != *(void ***)lane.queue;
    if (!strcmp(word, "bypass")) set_entry(lane.queue, KERNEL_ENTRY, enqueue_kernel);
    if (!strcmp(word, "probed")) detail = memcmp(finish_code, clFinish, sizeof finish_code) != 0;
    if (!strcmp(word, "fork")) call_in_child(&lane);
    printf("%u %lu %.0f\n", lane.result, detail, now() - began);
  }
  close_lane(&lane);
  return 0;
}
