/* Exits with a message if a profiler changes anything that it can observe. A test selects the function `busy`, so that
 * the other threads are paused. The argument chooses what those threads do:
 *
 *   poll        an epoll loop to which EINTR is fatal, and which checks its timeouts
 *   ignored     the epoll loop, while it is sent hundreds of signals a second that it ignores
 *   storm       the epoll loop, while it is sent thousands of ignored signals a second
 *   masked      the epoll loop, with every signal blocked that the C library allows
 *   raw-masked  the epoll loop, with every signal blocked by a raw syscall
 *   seccomp     the epoll loop, under a filter that kills the process for any syscall that the loop does not make
 *   writes      large blocking writes, none of which may come up short
 *   signals     a thread sends itself signals, and counts that each arrives once
 *   nap         a thread sleeps for a second at a time, and then checks that it can run
 *
 * Each line of input is answered with the number of checks passed.
 */

#include "work.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

DECLARE_MARK(tick)

static const char *mode;
static _Atomic uint64_t checks;
static int is(const char *name) { return strcmp(mode, name) == 0; }

FUNCTION void busy(void) { BURN(200) }

/* Keeps the calling thread, and those that it starts later, on the first or the last of `allowed`. A thread that
 * shares a CPU with the busy one serves its delay in the run queue, and is never paused. */
static void pin(const cpu_set_t *allowed, int is_last) {
    int cpu = is_last ? CPU_SETSIZE - 1 : 0;
    while (!CPU_ISSET(cpu, allowed)) cpu += is_last ? -1 : 1;
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    REQUIRE(sched_setaffinity(0, sizeof only, &only) == 0);
}

static void *keep_busy(void *unused) {
    for (;;) {
        busy();
        MARK(tick);
    }
}

static void confine(void) {
#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(epoll_wait), ALLOW(clock_gettime), ALLOW(write), ALLOW(exit_group),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

static void *poll_loop(void *unused) {
    int poller = epoll_create1(0), timeout = is("ignored") ? 50 : is("storm") ? 3 : 1;
    sigset_t all;
    sigfillset(&all);
    if (is("masked")) pthread_sigmask(SIG_BLOCK, &all, NULL);
    if (is("raw-masked")) syscall(SYS_rt_sigprocmask, SIG_BLOCK, &(uint64_t){~0ull}, NULL, 8);
    if (is("seccomp")) confine();
    for (struct epoll_event event;; checks++) {
        uint64_t began = nanoseconds(CLOCK_MONOTONIC);
        REQUIRE(epoll_wait(poller, &event, 1, timeout) == 0);
        uint64_t waited_ms = (nanoseconds(CLOCK_MONOTONIC) - began) / 1000000;
        REQUIRE(waited_ms >= timeout && waited_ms < 1000);
        BURN(100)
    }
}

static int ends[2];
static char block[1 << 18];

static void *write_blocks(void *unused) {
    for (;; checks++) {
        REQUIRE(write(ends[1], block, sizeof block) == sizeof block);
        BURN(500)
    }
}

/* The reader works between reads. Threads that only switch are credited with so much overhead that they need no pause. */
static void *read_blocks(void *unused) {
    for (char piece[1 << 15];;) {
        REQUIRE(read(ends[0], piece, sizeof piece) > 0);
        BURN(100)
    }
}

static _Atomic uint64_t handled;

static void count_signal(int number, siginfo_t *info, void *unused) {
    REQUIRE(info->si_pid == getpid());
    handled++;
}

static void *signal_self(void *unused) {
    const int numbers[] = {SIGURG, SIGWINCH, SIGUSR1, SIGRTMIN};
    for (int index = 0; index < 4; index++)
        sigaction(numbers[index], &(struct sigaction){.sa_sigaction = count_signal, .sa_flags = SA_SIGINFO}, NULL);
    for (;;) {
        raise(numbers[checks++ % 4]);
        REQUIRE(handled == checks);
        BURN(500) /* Keeps the rate well below that of a signal storm, at which the target would be let go. */
    }
}

static void *nap(void *unused) {
    for (;; checks++) {
        uint64_t began = nanoseconds(CLOCK_MONOTONIC);
        REQUIRE(usleep(1000000) == 0);
        BURN(2000)
        REQUIRE(nanoseconds(CLOCK_MONOTONIC) - began < 1400000000);
    }
}

/* No signal is sent before this is set. The main thread blocks all signals while it starts a thread, and an ignored
 * signal that is blocked is queued instead of discarded. */
static _Atomic int has_started;

static void *hail(void *victim) {
    while (!has_started) usleep(1000);
    for (;; usleep(is("storm") ? 20 : 2000)) pthread_kill((pthread_t)victim, SIGCHLD), kill(getpid(), SIGCHLD);
}

static void tell_checks(const char *line) { printf("%lu\n", checks); }

int main(int count, char **arguments) {
    mode = count > 1 ? arguments[1] : "poll";
    REQUIRE(pipe(ends) == 0);
    cpu_set_t allowed;
    REQUIRE(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    pin(&allowed, 0);
    start(keep_busy, 0);
    pin(&allowed, 1);
    pthread_t checker = start(is("writes") ? write_blocks : is("signals") ? signal_self : is("nap") ? nap : poll_loop, 0);
    if (is("writes")) start(read_blocks, 0);
    if (is("ignored") || is("storm")) start(hail, checker);
    has_started = 1;
    serve_input(tell_checks);
}
