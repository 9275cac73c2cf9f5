/* One small program for each way that threads wait for each other: `shapes NAME`. Build it with -fopenmp. */

#include "knobs.h"

#include <linux/futex.h>
#include <netinet/in.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* The microseconds of `first` and of `second` in one unit of progress. */
static int a, b;
static pthread_barrier_t barrier;
static int there[2], back[2];

static void put(int fd) { uint64_t word = 1; REQUIRE(write(fd, &word, sizeof word) == sizeof word); }
static void get(int fd) { uint64_t word; REQUIRE(read(fd, &word, sizeof word) == sizeof word); }
static void meet(void) { pthread_barrier_wait(&barrier); }

static void alone(intptr_t id) { first(a); second(b); progress(); }

static void lockstep(intptr_t id) {
    if (id == 0) first(a); else second(b);
    meet();
    if (id == 0) progress();
}

static void sleeping(intptr_t id) {
    if (id == 0) first(a), usleep(a); else second(b);
    meet();
    if (id == 0) progress();
}

static void spinning(intptr_t id) {
    static _Atomic uint64_t arrived[2];
    if (id == 0) first(a); else second(b);
    for (uint64_t round = ++arrived[id]; arrived[!id] < round;) {}
    if (id == 0) progress();
}

/* `first` is the bottleneck of one phase and `second` of the next. The true gain is measured over whole cycles. */
static void phases(intptr_t id) {
    static __thread int round;
    if (round++ / 100 % 2 == id) other(a / 2); else if (id == 1) first(a); else second(b);
    meet();
    if (id == 0) MARK(done);
    if (id == 0 && round % 200 == 0) count(200);
}

static void mutex(intptr_t id) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    first(a);
    pthread_mutex_unlock(&lock);
    second(b);
    progress();
}

static void futex(intptr_t id) {
    static _Atomic int lock;
    while (atomic_exchange(&lock, 1)) syscall(SYS_futex, &lock, FUTEX_WAIT_PRIVATE, 1, NULL);
    first(a);
    lock = 0;
    syscall(SYS_futex, &lock, FUTEX_WAKE_PRIVATE, 1);
    second(b);
    progress();
}

static void queue(intptr_t id) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
    static int length;
    if (id == 0) first(a);
    pthread_mutex_lock(&lock);
    while (length == (id == 0 ? 8 : 0)) pthread_cond_wait(&changed, &lock);
    length += id == 0 ? 1 : -1;
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&changed);
    if (id == 1) second(b), progress();
}

/* Five producers and three consumers contend for the lock of one queue. */
static void crowded_queue(intptr_t id) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t has_room = PTHREAD_COND_INITIALIZER, has_item = PTHREAD_COND_INITIALIZER;
    static int length;
    int produces = id < 5;
    if (produces) first(a);
    pthread_mutex_lock(&lock);
    while (length == (produces ? 10 : 0)) pthread_cond_wait(produces ? &has_room : &has_item, &lock);
    length += produces ? 1 : -1;
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(produces ? &has_item : &has_room);
    if (!produces) second(b), progress();
}

static sem_t permits;

/* A thread holds a permit of the semaphore during some work and a sleep, which stands for a wait for a device. */
static void pool(intptr_t id) {
    sem_wait(&permits);
    first(a);
    usleep(a);
    sem_post(&permits);
    second(b);
    progress();
}

static void pipes(intptr_t id) {
    if (id == 0) first(a), put(there[1]), get(back[0]), progress();
    else get(there[0]), second(b), put(back[1]);
}

/* Two threads that work at the same time, and wait for each other in epoll. */
static void epolls(intptr_t id) {
    static __thread int poller;
    struct epoll_event event = {.events = EPOLLIN};
    int inbox = id == 0 ? back[0] : there[0];
    if (!poller) REQUIRE((poller = epoll_create1(0)) > 0 && epoll_ctl(poller, EPOLL_CTL_ADD, inbox, &event) == 0);
    if (id == 0) put(there[1]), first(a);
    REQUIRE(epoll_wait(poller, &event, 1, -1) == 1);
    get(inbox);
    if (id == 0) progress(); else second(b), put(back[1]);
}

static void connect_over_loopback(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(bind(listener, (void *)&address, size) == 0 && listen(listener, 1) == 0);
    REQUIRE(getsockname(listener, (void *)&address, &size) == 0 && connect(client, (void *)&address, size) == 0);
    there[1] = back[0] = client;
    there[0] = back[1] = accept(listener, NULL, NULL);
}

static void openmp(intptr_t id) {
    first(a);
#pragma omp parallel num_threads(2)
    second(b);
    progress();
}

#ifdef MARKS_COZ
FUNCTION void request_begins(void) { COZ_BEGIN("request"); }
FUNCTION void request_ends(void) { COZ_END("request"); }
#else
FUNCTION void request_begins(void) { sched_getcpu(); }
FUNCTION void request_ends(void) { sched_getcpu(); }
#endif

/* A request ends on another thread than it began on. `second` runs after that, and so adds nothing to its latency. */
static void latency(intptr_t id) {
    static _Atomic uint64_t began;
    if (id == 0) {
        began = nanoseconds(CLOCK_MONOTONIC);
        request_begins();
        other(a / 2), put(there[1]), get(back[0]);
    } else {
        get(there[0]), first(a);
        request_ends();
        knobs->latency += nanoseconds(CLOCK_MONOTONIC) - began;
        count(1);
        second(b), put(back[1]);
    }
}

static const struct { const char *name; void (*step)(intptr_t); int threads, a, b; } shapes[] = {
    {"one-thread", alone, 1, 600, 300},
    {"barrier-10ms", lockstep, 2, 10000, 7500},
    {"barrier-200us", lockstep, 2, 200, 150},
    {"barrier-50us", lockstep, 2, 50, 35},
    {"cpu-clock", lockstep, 2, 10000, 7500},
    {"mutex", mutex, 2, 600, 400},
    {"futex", futex, 2, 1500, 700},
    {"queue-producer", queue, 2, 1000, 700},
    {"queue-consumer", queue, 2, 700, 1000},
    {"semaphore", pool, 4, 1000, 200},
    {"pipe", pipes, 2, 300, 200},
    {"epoll", epolls, 2, 1000, 700},
    {"tcp", pipes, 1, 200, 400},
    {"sleep", sleeping, 2, 2000, 3000},
    {"spin-wait", spinning, 2, 4000, 3000},
    {"openmp", openmp, 1, 2000, 3000},
    {"phases", phases, 2, 2000, 2000},
    {"latency", latency, 2, 1000, 500},
    {"four-threads", lockstep, 4, 4000, 3000},
    {"eight-in-a-queue", crowded_queue, 8, 20, 4},
};

static void (*step)(intptr_t);

static void *repeat(void *id) {
    for (;;) step((intptr_t)id);
}

int main(int given, char **arguments) {
    size_t which = 0, known = sizeof shapes / sizeof *shapes;
    while (which < known && (given < 2 || strcmp(shapes[which].name, arguments[1]) != 0)) which++;
    if (which == known) return fputs("shapes: no such shape\n", stderr), 2;

    install_knobs();
    step = shapes[which].step, a = shapes[which].a, b = shapes[which].b;
    by_clock = strcmp(arguments[1], "cpu-clock") == 0;
    pthread_barrier_init(&barrier, NULL, shapes[which].threads);
    sem_init(&permits, 0, 2);
    REQUIRE(pipe(there) == 0 && pipe(back) == 0);
    if (strcmp(arguments[1], "tcp") == 0) {
        connect_over_loopback();
        if (fork() == 0) prctl(PR_SET_PDEATHSIG, SIGKILL), repeat((void *)1);
    }
    for (intptr_t id = 0; id < shapes[which].threads; id++) start(repeat, id);
    serve_input(turn_knobs);
}
