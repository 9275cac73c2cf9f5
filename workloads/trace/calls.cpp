// Calls of every awkward kind. A line of input is `KIND N`, and is answered with a result and the nanoseconds for each
// of the N repeats.

#include "work.h"

#include <setjmp.h>

#include <stdexcept>

static volatile long sink;
static jmp_buf landing;

extern "C" {
FUNCTION long t_tiny(long value) { return value + 1; }
FUNCTION long t_pointed(long value) { return 3 * value; }
static long (*volatile pointer)(long) = t_pointed;

// t_sealed and t_open have a prologue, as most functions do. The exit of t_sealed can be probed only at its `ret`.
// t_open also has a branch and an indirect call.
FUNCTION long t_sealed(long value) { __asm__ volatile("" ::: "rbx"); return value ^ sink; }
FUNCTION long t_open(long value) { __asm__ volatile("" ::: "rbx"); return value < 0 ? pointer(value) + 1 : value ^ sink; }

FUNCTION long t_recurse(long depth) { return depth == 0 ? 0 : (sink = t_recurse(depth - 1)) + 1; }

FUNCTION long t_odd(long value);
FUNCTION long t_even(long value) { return value == 0 ? 1 : t_odd(value - 1); }
FUNCTION long t_odd(long value) { return value == 0 ? 0 : t_even(value - 1); }

FUNCTION void t_work(void) { BURN(1000) }
FUNCTION void t_hands_over(void) { sink = 1; t_work(); }

FUNCTION void t_throw(void) { throw std::runtime_error("expected"); }
FUNCTION void t_thrown_through(void) { t_throw(); sink = 2; }
FUNCTION void t_jump(void) { longjmp(landing, 1); }
FUNCTION void t_jumped_over(void) { t_jump(); sink = 3; }
FUNCTION void *t_quit(void *) { pthread_exit(nullptr); }
FUNCTION void *t_return_address(void) { return __builtin_return_address(0); }

FUNCTION long t_loops(long rows, long columns) {
    long sum = 0;
    for (long row = 0; row < rows; row++) { // the outer loop
        for (long column = 0; column < columns; column++) { // the inner loop
            sum += sink + row * column;
        }
        sink = sum & 1;
    }
    return sum;
}
}

namespace shapes {
FUNCTION double area(double width, const int *height) { return width * *height; }
}

FUNCTION static long jump_once() {
    if (setjmp(landing) == 0) t_jumped_over();
    return 1;
}

FUNCTION static long once(char kind, long index) {
    static const int height = 2;
    switch (kind) {
    case 's': return t_sealed(index);
    case 'o': return t_open(index);
    case 'c': return t_tiny(index) + pointer(index) + t_recurse(9) + t_even(9) + long(shapes::area(index, &height));
    case 'd': return t_recurse(1000);
    case 'h': return t_hands_over(), t_tiny(index);
    case 'l': return t_loops(7, 1000);
    case 'b': return t_loops(100, 8);
    case 'a': return t_return_address() < (void *)&landing;
    case 'm':
        for (int left = 1000; left > 0; left--) sink = t_tiny(left);
        return t_work(), 1;
    }
    // The sleep after each unwinding must not be counted as part of the calls that the unwinding has ended.
    try {
        if (kind == 't') t_thrown_through();
    } catch (const std::exception &) {}
    if (kind == 'j') jump_once();
    if (kind == 'q') pthread_join(start(t_quit, 0), nullptr);
    usleep(5000);
    return 1;
}

int main() {
    serve_input([](const char *line) {
        long times = atol(strchr(line, ' ')), result = sink = 0;
        uint64_t began = nanoseconds(CLOCK_MONOTONIC);
        for (long index = 0; index < times; index++) result += once(line[0], index);
        printf("%ld %.1f\n", result, double(nanoseconds(CLOCK_MONOTONIC) - began) / times);
    });
}
