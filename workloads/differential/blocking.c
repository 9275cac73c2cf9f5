/* Blocks in every interruptible syscall while ignored signals and the exits of children arrive, and prints each result.
 *
 * The table of calls generates one thread for each call and each way in which the call can end. The signals go on until
 * all calls have ended, so a call whose timeout starts afresh at each signal is reported as `stuck`. A call that ends
 * before it has reason to is reported as `early`. No other output depends on timing.
 *
 * The first argument is the number of rounds. With `partial` as the second, the calls are those that block after they
 * have done part of their work. The program says `ready`, waits for a line of input, and in the end exits with status 3.
 */

#include "fixtures.h"

#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/select.h>
#include <sys/uio.h>
#include <sys/wait.h>

DECLARE_MARK(tick)

enum { WAIT_MS = 400, LONG_WAIT_MS = 100000, GIVE_UP_MS = 20000, TIMER_SLACK_MS = 20, MAX_TRIALS = 256 };

/* The ways in which a call ends: its time is up, what it waits for comes, a signal handler runs, or it fails at once. */
enum { TIMEOUT = 1, EVENT = 2, HANDLER = 4, REFUSAL = 8, UNTIMED = EVENT | HANDLER, TIMED = TIMEOUT | UNTIMED };

static struct timespec *from_now(clockid_t clock, int ms, struct timespec *time) {
    uint64_t end = nanoseconds(clock) + ms * 1000000ull;
    *time = (struct timespec){end / 1000000000, end % 1000000000};
    return time;
}

/* Makes a syscall that a seccomp filter answers with EINTR, although no signal has come. */
static long filtered_call(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINTR),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    return syscall(SYS_getppid);
}

static long select_on(int number, int fd, void *timeout) {
    fd_set set;
    FD_ZERO(&set);
    FD_SET(fd, &set);
    return syscall(number, fd + 1, &set, NULL, NULL, timeout, NULL);
}

/* Hides a descriptor or a process id, which differs from run to run. */
static long hide_id(long result) { return result < 0 ? result : 0; }

/* The arguments that the calls share. `f` is the fixture. */
#define SYS(name, ...) syscall(SYS_##name, __VA_ARGS__)
#define BUFFER (char *)f->buffer, 8L
#define VECTOR &(struct iovec){BUFFER}
#define MESSAGE {.msg_iov = VECTOR, .msg_iovlen = 1}
#define TIMESPEC &(struct timespec){f->timeout_ms / 1000, f->timeout_ms % 1000 * 1000000}
#define TIMEVAL &(struct timeval){f->timeout_ms / 1000, f->timeout_ms % 1000 * 1000}
#define DEADLINE(clock) from_now(clock, f->timeout_ms, &(struct timespec){0})
#define POLLED &(struct pollfd){f->fd, POLLIN}, 1L
#define DECREMENT &(struct sembuf){0, -1, 0}, 1L
#define NO_SIGNALS &(uint64_t){0}, 8L
#define RING_WAIT IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &(struct io_uring_getevents_arg){.ts = (uintptr_t)TIMESPEC}, \
    sizeof(struct io_uring_getevents_arg)

/* Each row has a name, a fixture, the ways in which the call can end, and the call. */
#define CALLS(X) \
    X(read, empty_socket, TIMED, SYS(read, f->fd, BUFFER)) \
    X(readv, empty_socket, TIMED, SYS(readv, f->fd, VECTOR, 1L)) \
    X(preadv2, empty_socket, TIMED, preadv2(f->fd, VECTOR, 1, -1, 0)) \
    X(recvfrom, empty_socket, TIMED, recv(f->fd, BUFFER, 0)) \
    X(recvmsg, empty_socket, TIMED, recvmsg(f->fd, &(struct msghdr)MESSAGE, 0)) \
    X(recvmmsg, empty_socket, TIMED, recvmmsg(f->fd, &(struct mmsghdr){MESSAGE}, 1, 0, NULL)) \
    X(splice_from_socket, empty_socket, TIMED, splice(f->fd, NULL, spare_pipe(f, 1), NULL, 8, 0)) \
    X(write, full_socket, TIMED, SYS(write, f->fd, BUFFER)) \
    X(writev, full_socket, TIMED, SYS(writev, f->fd, VECTOR, 1L)) \
    X(pwritev2, full_socket, TIMED, pwritev2(f->fd, VECTOR, 1, -1, 0)) \
    X(sendto, full_socket, TIMED, send(f->fd, BUFFER, 0)) \
    X(sendmsg, full_socket, TIMED, sendmsg(f->fd, &(struct msghdr)MESSAGE, 0)) \
    X(sendmmsg, full_socket, TIMED, sendmmsg(f->fd, &(struct mmsghdr){MESSAGE}, 1, 0)) \
    X(sendfile, full_socket, TIMED, SYS(sendfile, f->fd, keep(f, open("/proc/self/exe", O_RDONLY)), NULL, 8L)) \
    X(splice_to_socket, full_socket, TIMED, splice(spare_pipe(f, 0), NULL, f->fd, NULL, 8, 0)) \
    X(accept, listener, TIMED, hide_id(keep(f, accept(f->fd, NULL, NULL)))) \
    X(accept4, listener, TIMED, hide_id(keep(f, accept4(f->fd, NULL, NULL, 0)))) \
    X(connect_unix, full_unix_listener, TIMED, SYS(connect, f->fd, &f->address, f->address_size)) \
    X(connect_tcp, full_tcp_listener, TIMED, SYS(connect, f->fd, &f->address, f->address_size)) \
    X(read_pipe, empty_pipe, UNTIMED, SYS(read, f->fd, BUFFER)) \
    X(tee, empty_pipe, UNTIMED, tee(f->fd, spare_pipe(f, 1), 8, 0)) \
    X(write_pipe, full_pipe, UNTIMED, SYS(write, f->fd, BUFFER)) \
    X(vmsplice, full_pipe, UNTIMED, vmsplice(f->fd, VECTOR, 1, 0)) \
    X(read_eventfd, counter, UNTIMED, SYS(read, f->fd, BUFFER)) \
    X(read_timerfd, timer, UNTIMED, SYS(read, f->fd, BUFFER)) \
    X(read_signalfd, awaited_signal, UNTIMED, SYS(read, f->fd, f->buffer, sizeof(struct signalfd_siginfo))) \
    X(read_terminal, terminal, UNTIMED, SYS(read, f->fd, BUFFER)) \
    X(open_fifo, fifo, UNTIMED, hide_id(keep(f, open(f->path, O_RDONLY)))) \
    X(flock, locked_file, UNTIMED, flock(f->fd, LOCK_EX)) \
    X(fcntl, locked_file, UNTIMED, fcntl(f->fd, F_OFD_SETLKW, &(struct flock){.l_type = F_WRLCK})) \
    X(poll, counter, TIMED, SYS(poll, POLLED, f->timeout_ms)) \
    X(ppoll, counter, TIMED, SYS(ppoll, POLLED, TIMESPEC, NO_SIGNALS)) \
    X(select, counter, TIMED, select_on(SYS_select, f->fd, TIMEVAL)) \
    X(pselect6, counter, TIMED, select_on(SYS_pselect6, f->fd, TIMESPEC)) \
    X(epoll_wait, poller, TIMED, SYS(epoll_wait, f->fd, f->buffer, 1, f->timeout_ms)) \
    X(epoll_pwait, poller, TIMED, SYS(epoll_pwait, f->fd, f->buffer, 1, f->timeout_ms, NO_SIGNALS)) \
    X(epoll_pwait2, poller, TIMED, SYS(epoll_pwait2, f->fd, f->buffer, 1, TIMESPEC, NO_SIGNALS)) \
    X(futex, futex_word, TIMED, SYS(futex, &f->word, FUTEX_WAIT, 0, TIMESPEC)) \
    X(futex_waitv, futex_word, TIMED, SYS(futex_waitv, &(struct futex_waitv){.uaddr = (uintptr_t)&f->word, .flags = FUTEX_32}, \
                                          1, 0, DEADLINE(CLOCK_MONOTONIC), CLOCK_MONOTONIC)) \
    X(semop, semaphore, UNTIMED, SYS(semop, f->id, DECREMENT)) \
    X(semtimedop, semaphore, TIMED, SYS(semtimedop, f->id, DECREMENT, TIMESPEC)) \
    X(msgrcv, empty_sysv_queue, UNTIMED, msgrcv(f->id, BUFFER, 0, 0)) \
    X(msgsnd, full_sysv_queue, UNTIMED, msgsnd(f->id, &sysv_message, 8, 0)) \
    X(mq_timedreceive, empty_posix_queue, TIMED, mq_timedreceive(f->fd, BUFFER, NULL, DEADLINE(CLOCK_REALTIME))) \
    X(mq_timedsend, full_posix_queue, TIMED, mq_timedsend(f->fd, BUFFER, 0, DEADLINE(CLOCK_REALTIME))) \
    X(io_getevents, aio_poll, TIMED, SYS(io_getevents, f->aio, 1L, 1L, f->buffer, TIMESPEC)) \
    X(io_pgetevents, aio_poll, TIMED, SYS(io_pgetevents, f->aio, 1L, 1L, f->buffer, TIMESPEC, NULL)) \
    X(io_uring_enter, ring, TIMED, SYS(io_uring_enter, f->fd, 0, 1, RING_WAIT)) \
    X(wait4, child, UNTIMED, hide_id(wait4(f->id, NULL, 0, NULL))) \
    X(waitid, child, UNTIMED, waitid(P_PID, f->id, (siginfo_t *)f->buffer, WEXITED)) \
    X(rt_sigtimedwait, awaited_signal, TIMED, SYS(rt_sigtimedwait, &(uint64_t){1ull << (AWAITED_SIGNAL - 1)}, NULL, TIMESPEC, 8L)) \
    X(rt_sigsuspend, nothing, HANDLER, SYS(rt_sigsuspend, NO_SIGNALS)) \
    X(pause, nothing, HANDLER, pause()) \
    X(nanosleep, nothing, TIMEOUT | HANDLER, SYS(nanosleep, TIMESPEC, NULL)) \
    X(clock_nanosleep, nothing, TIMEOUT | HANDLER, SYS(clock_nanosleep, CLOCK_MONOTONIC, 0, TIMESPEC, NULL)) \
    X(filtered, nothing, REFUSAL, filtered_call())

#define PARTIAL_CALLS(X) \
    X(write_large_block, pipe_with_room, EVENT, SYS(write, f->fd, large_block, sizeof large_block)) \
    X(recv_waitall, half_filled_socket, EVENT, recv(f->fd, f->buffer, 16, MSG_WAITALL)) \
    X(recvmmsg_two, half_filled_socket, EVENT, recvmmsg(f->fd, (struct mmsghdr[]){{MESSAGE}, {MESSAGE}}, 2, 0, NULL)) \
    X(io_uring_submit_and_wait, ring, TIMEOUT, SYS(io_uring_enter, f->fd, 1, 2, RING_WAIT))

struct call {
    const char *name;
    void (*prepare)(struct fixture *);
    int endings;
    long (*make)(struct fixture *);
};

#define DEFINE(name, prepare, endings, call) FUNCTION static long call_##name(struct fixture *f) { return call; }
#define ROW(name, prepare, endings, call) {#name, prepare, endings, call_##name},
CALLS(DEFINE)
PARTIAL_CALLS(DEFINE)
static const struct call whole_calls[] = {CALLS(ROW){0}}, partial_calls[] = {PARTIAL_CALLS(ROW){0}};

/* One call with one ending, on a thread of its own. */
static struct trial {
    const struct call *call;
    int ending;
    struct fixture fixture;
    _Atomic int has_begun, may_end, has_ended;
    long result;
    int error, is_early;
} trials[MAX_TRIALS];
static int trial_count;

/* Threads neither start nor exit while signals are sent. They block all signals at those times, and an ignored signal
 * that is blocked is queued instead of discarded. */
static pthread_barrier_t round_over;

static uint64_t milliseconds(void) { return nanoseconds(CLOCK_MONOTONIC) / 1000000; }

static void *run_trial(void *argument) {
    struct trial *trial = argument;
    uint64_t began = milliseconds();
    trial->has_begun = 1;
    trial->result = trial->call->make(&trial->fixture);
    trial->error = errno;
    trial->is_early = trial->ending == TIMEOUT ? milliseconds() - began < WAIT_MS - TIMER_SLACK_MS : !trial->may_end;
    trial->has_ended = 1;
    pthread_barrier_wait(&round_over);
    return NULL;
}

static void start_trials(const struct call *calls) {
    trial_count = 0;
    for (const struct call *call = calls; call->name; call++)
        for (int ending = TIMEOUT; ending <= REFUSAL; ending *= 2) {
            if (!(call->endings & ending)) continue;
            REQUIRE(trial_count < MAX_TRIALS);
            struct trial *trial = &trials[trial_count++];
            *trial = (struct trial){call, ending, {.timeout_ms = ending == TIMEOUT ? WAIT_MS : LONG_WAIT_MS}};
            trial->may_end = ending == REFUSAL;
            call->prepare(&trial->fixture);
        }
    pthread_barrier_init(&round_over, NULL, trial_count + 1);
    for (int index = 0; index < trial_count; index++) trials[index].fixture.thread = start(run_trial, (intptr_t)&trials[index]);
    for (int index = 0; index < trial_count; index++)
        while (!trials[index].has_begun) usleep(1000);
}

/* Sends ignored signals, lets children exit, and brings about each trial's ending. Returns whether all have ended. */
static int disturb_trials(void) {
    const int ignored[] = {SIGCHLD, SIGUSR1, SIGWINCH, SIGURG};
    for (uint64_t began = milliseconds(), pass = 0; milliseconds() - began < GIVE_UP_MS; pass++) {
        int waiting = 0;
        pid_t child = fork();
        REQUIRE(child >= 0);
        if (child == 0) _exit(0);
        kill(getpid(), SIGUSR1);
        for (struct trial *trial = trials; trial < trials + trial_count; trial++) {
            if (trial->has_ended) continue;
            if (waiting++ % 8 == 0) usleep(5000);
            pthread_kill(trial->fixture.thread, ignored[pass % 4]);
            if (pass < 2 || milliseconds() - began < WAIT_MS) continue;
            int is_first = !atomic_exchange(&trial->may_end, 1);
            if (trial->ending == EVENT && is_first) trial->fixture.wake(&trial->fixture);
            if (trial->ending == HANDLER) pthread_kill(trial->fixture.thread, SIGUSR2);
        }
        REQUIRE(waitpid(child, NULL, 0) == child);
        if (waiting == 0) return 1;
        usleep(20000);
    }
    return 0;
}

static void print_trial(const struct trial *trial) {
    const char *endings[] = {[TIMEOUT] = "timeout", [EVENT] = "event", [HANDLER] = "handler", [REFUSAL] = "refusal"};
    printf("%s %s: ", trial->call->name, endings[trial->ending]);
    if (!trial->has_ended) printf("stuck");
    else if (trial->result < 0) printf("%s", strerrorname_np(trial->error));
    else printf("%ld", trial->result);
    puts(trial->is_early ? " early" : "");
}

FUNCTION void busy(void) { BURN(200) }

/* Gives a causal profiler something to speed up, so that it pauses the other threads. */
static void *keep_busy(void *unused) {
    for (;; usleep(200)) {
        busy();
        MARK(tick);
    }
}

static void on_signal(int number) {}

int main(int count, char **arguments) {
    signal(SIGUSR1, SIG_IGN);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = on_signal}, NULL);
    sigset_t awaited = awaited_signals();
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    start(keep_busy, 0);
    puts("ready");
    fflush(stdout);
    getchar();
    for (int rounds = atoi(arguments[1]); rounds > 0; rounds--) {
        start_trials(count > 2 ? partial_calls : whole_calls);
        int have_all_ended = disturb_trials();
        for (int index = 0; index < trial_count; index++) print_trial(&trials[index]);
        if (have_all_ended) {
            pthread_barrier_wait(&round_over);
            for (int index = 0; index < trial_count; index++) pthread_join(trials[index].fixture.thread, NULL);
        }
        for (int index = 0; index < trial_count; index++) release(&trials[index].fixture);
        if (!have_all_ended) return 1;
    }
    return 3;
}
