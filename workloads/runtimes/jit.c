/* A small just-in-time compiler. One thread runs a generated loop, which is announced in a perf map or, with the argument
 * `jitdump`, in a jitdump file in the working folder. A line "load NAME" generates a new function in the place of the
 * old one, and a line "move" moves the function. */

#include "work.h"

#include <fcntl.h>
#include <sys/mman.h>

/* push rbp; mov rbp, rsp; mov ecx, 0x10000; again: dec ecx; jnz again; pop rbp; ret */
static const uint8_t CODE[] = {0x55, 0x48, 0x89, 0xe5, 0xb9, 0, 0, 1, 0, 0xff, 0xc9, 0x75, 0xfc, 0x5d, 0xc3};
static uint8_t *volatile function;
static int file, is_jitdump;

static void put(const void *bytes, size_t size) { REQUIRE(write(file, bytes, size) == (ssize_t)size); }

static void announce_load(const char *name) {
    uint64_t address = (uint64_t)function, name_size = strlen(name) + 1;
    uint64_t record[] = {(56 + name_size + sizeof CODE) << 32, 0, 0, address, address, sizeof CODE, 0};
    if (!is_jitdump) return (void)dprintf(file, "%lx %zx %s\n", address, sizeof CODE, name);
    put(record, sizeof record);
    put(name, name_size);
    put(CODE, sizeof CODE);
}

static void move(void) {
    uint8_t *to = memcpy(function + 64, CODE, sizeof CODE);
    uint64_t record[] = {64ull << 32 | 1, 0, 0, (uint64_t)to, (uint64_t)function, (uint64_t)to, sizeof CODE, 0};
    put(record, sizeof record);
    function = to;
}

static void answer(const char *line) {
    char name[200];
    if (sscanf(line, "load %199s", name) == 1) announce_load(name);
    else move();
    puts("done");
}

FUNCTION static void *run_generated(void *unused) {
    for (;;) ((void (*)(void))function)();
}

int main(int count, char **arguments) {
    char path[64];
    is_jitdump = count > 1;
    snprintf(path, sizeof path, is_jitdump ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
    REQUIRE((file = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644)) >= 0);
    if (is_jitdump) {
        uint32_t header[10] = {0x4a695444, 1, sizeof header, 62, 0, getpid()};
        put(header, sizeof header);
        REQUIRE(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) != MAP_FAILED);
    }
    function = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(function, CODE, sizeof CODE);
    announce_load("original");
    start(run_generated, 0);
    serve_input(answer);
}
