// Interrupts a function that calls nothing with a signal whose handler leaves its stack. A line of input is `altstack`,
// `fiber` or `throw`, for what the handler does, and is answered after ten such calls. Needs -fnon-call-exceptions.

#include "work.h"

#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

constexpr size_t STACK_BYTES = 1 << 18;
static char kind, *page, *high_stack;
static volatile long sink;

extern "C" {
// Each call faults, which is a signal that is sure to arrive inside the function.
// The nop takes the entry probe, which would fire again when the faulting instruction is restarted.
FUNCTION long t_interrupted(volatile char *address) {
    asm volatile("nop");
    return *address + 1;
}
FUNCTION void t_in_handler(void) { sink = sink + 1; }
}

static void handle(int) {
    REQUIRE(mprotect(page, 4096, PROT_READ) == 0);
    if (kind == 't') throw 1;
    if (kind == 'a') return t_in_handler();
    ucontext_t here, fiber;
    getcontext(&fiber);
    fiber.uc_stack = {high_stack, 0, STACK_BYTES};
    fiber.uc_link = &here;
    makecontext(&fiber, t_in_handler, 0);
    swapcontext(&here, &fiber);
}

static void *call_ten_times(void *) {
    stack_t stack = {high_stack, 0, STACK_BYTES};
    if (kind == 'a') REQUIRE(sigaltstack(&stack, nullptr) == 0);
    for (int left = 10; left > 0; left--) {
        REQUIRE(mprotect(page, 4096, PROT_NONE) == 0);
        try {
            sink = t_interrupted(page);
        } catch (int) {}
    }
    return nullptr;
}

int main() {
    // This lies above the stack of any other thread.
    char stack[STACK_BYTES];
    high_stack = stack;
    page = (char *)mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct sigaction action = {};
    action.sa_handler = handle;
    action.sa_flags = SA_ONSTACK | SA_NODEFER;
    REQUIRE(sigaction(SIGSEGV, &action, nullptr) == 0);
    serve_input([](const char *line) {
        kind = line[0];
        pthread_join(start(call_ten_times, 0), nullptr);
        puts("done");
    });
}
