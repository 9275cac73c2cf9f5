/* A server whose mean and tail have different causes: `tail NAME`. Each request is one call of `handle`. Every request
 * runs `first`, and a few run `second` too.
 *
 * The answer to each line of input begins with the number of requests since the line before, and their p50 and p99 in
 * nanoseconds.
 */

#include "knobs.h"

#define MAX_REQUESTS 100000

/* With `has_client`, another thread asks for each request and waits for the answer. */
static const struct shape { const char *name; int a, b, percent_slow, has_client; } shapes[] = {
    {"tail-long", 400, 6000, 2, 0},
    {"tail-short", 100, 500, 4, 1},
}, *shape;

static uint64_t latencies[MAX_REQUESTS];
static _Atomic size_t requests;
static int there[2], back[2];

FUNCTION void handle(unsigned dice) {
    first(shape->a);
    if (dice % 100 < shape->percent_slow) second(shape->b * (75 + dice / 100 % 51) / 100);
    __asm__ volatile("");
}

static void *server(void *unused) {
    for (unsigned seed = 1, byte = 0;;) {
        REQUIRE(!shape->has_client || read(there[0], &byte, 1) == 1);
        uint64_t began = nanoseconds(CLOCK_MONOTONIC);
        handle(rand_r(&seed));
        latencies[requests++ % MAX_REQUESTS] = nanoseconds(CLOCK_MONOTONIC) - began;
        REQUIRE(!shape->has_client || write(back[1], &byte, 1) == 1);
    }
}

static void *client(void *unused) {
    for (char byte = 0;;) REQUIRE(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
}

static int ascending(const void *a, const void *b) {
    return (*(uint64_t *)a > *(uint64_t *)b) - (*(uint64_t *)a < *(uint64_t *)b);
}

static void answer(const char *line) {
    static uint64_t sorted[MAX_REQUESTS];
    size_t count = requests;
    if (count > MAX_REQUESTS) count = MAX_REQUESTS;
    memcpy(sorted, latencies, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, ascending);
    printf("%zu %lu %lu ", count, sorted[count / 2], sorted[count * 99 / 100]);
    turn_knobs(line);
    requests = 0;
}

int main(int given, char **arguments) {
    for (size_t which = 0; which < sizeof shapes / sizeof *shapes; which++)
        if (given > 1 && strcmp(shapes[which].name, arguments[1]) == 0) shape = &shapes[which];
    if (!shape) return fputs("tail: no such shape\n", stderr), 2;

    install_knobs();
    REQUIRE(pipe(there) == 0 && pipe(back) == 0);
    start(server, 0);
    if (shape->has_client) start(client, 0);
    serve_input(answer);
}
