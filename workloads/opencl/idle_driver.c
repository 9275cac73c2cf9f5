// An OpenCL driver with no device, as many hosts have beside the one that they use. Its dispatch table is read-only.
// Build it as a shared library, with VERSION defined as a string such as "1.2".
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <string.h>

static cl_int platform_info(cl_platform_id platform, cl_platform_info name, size_t size, void *value, size_t *size_out) {
  const char *text = name == CL_PLATFORM_VERSION ? "OpenCL " VERSION " idle" : name == CL_PLATFORM_EXTENSIONS ? "cl_khr_icd" : "idle";
  if (value && size <= strlen(text)) return CL_INVALID_VALUE;
  if (value) strcpy(value, text);
  if (size_out) *size_out = strlen(text) + 1;
  return CL_SUCCESS;
}

static cl_int no_device(void) { return CL_DEVICE_NOT_FOUND; }

static void *const table[150] = {[0] = no_device, [1] = platform_info, [2 ... 149] = no_device};
static const void *platform = table;

static cl_int list_platforms(cl_uint size, cl_platform_id *platforms, cl_uint *count) {
  if (platforms && size) platforms[0] = (cl_platform_id)&platform;
  if (count) *count = 1;
  return CL_SUCCESS;
}

void *clGetExtensionFunctionAddress(const char *name) {
  return !strcmp(name, "clIcdGetPlatformIDsKHR") ? (void *)list_platforms : !strcmp(name, "clGetPlatformInfo") ? platform_info : NULL;
}
