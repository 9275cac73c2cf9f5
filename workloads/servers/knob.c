/* A library to preload into an unmodified program, so that the true gain of a speedup can be measured there.
 *
 * Before each call of the libc function that KNOB_SLOWS names, `added` works for KNOB_WORK_US microseconds and sleeps
 * for KNOB_WAIT_US. Each call of the function that KNOB_COUNTS names visits `counted`. The file KNOB_FILE has two words:
 * the percentage by which `added` is really made faster, and the number of visits so far.
 */

#include "work.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>

static struct { _Atomic uint64_t faster, visits; } *knob;
static double work_us, wait_us;
static char slowed_call[32], counted_call[32];

static const char *setting(const char *name) { return getenv(name) ? getenv(name) : ""; }

__attribute__((constructor)) static void open_knob(void) {
    int file = open(setting("KNOB_FILE"), O_RDWR);
    REQUIRE(file >= 0 && (knob = mmap(NULL, sizeof *knob, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) != MAP_FAILED);
    close(file);
    work_us = atof(setting("KNOB_WORK_US")), wait_us = atof(setting("KNOB_WAIT_US"));
    /* Some servers overwrite their environment with a process title. */
    snprintf(slowed_call, sizeof slowed_call, "%s", setting("KNOB_SLOWS"));
    snprintf(counted_call, sizeof counted_call, "%s", setting("KNOB_COUNTS"));
}

FUNCTION void added(void) {
    double share = (100 - knob->faster) / 100.0;
    BURN(work_us * share)
    if (wait_us > 0) usleep(wait_us * share);
    __asm__ volatile("");
}

/* A leaf function with no instruction that the kernel can emulate, which is the dearest place for a progress point. */
FUNCTION void counted(void) { __asm__ volatile(""); }

/* A recording that selects this function has no reason to pause any thread. */
FUNCTION void never_called(void) { BURN(1) }

#define WRAP(result, name, parameters, arguments) \
    result name parameters { \
        static result (*real) parameters; \
        if (!real) real = dlsym(RTLD_NEXT, #name); \
        if (strcmp(slowed_call, #name) == 0) added(); \
        if (strcmp(counted_call, #name) == 0) counted(), knob->visits++; \
        return real arguments; \
    }

WRAP(ssize_t, write, (int fd, const void *bytes, size_t size), (fd, bytes, size))
WRAP(ssize_t, writev, (int fd, const struct iovec *parts, int count), (fd, parts, count))
WRAP(ssize_t, send, (int fd, const void *bytes, size_t size, int flags), (fd, bytes, size, flags))
WRAP(ssize_t, sendmsg, (int fd, const struct msghdr *message, int flags), (fd, message, flags))
WRAP(int, fdatasync, (int fd), (fd))
