/* Waits for each cause in a function of its own, beside a pool of threads that never get work.
 * Usage: causes FOLDER, where FOLDER is on a disk. Each line of input names what to do, as `answer` lists. */
#include "work.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <sys/wait.h>

enum { ROUNDS = 10, POOL_THREADS = 4, WAIT_US = 5000, PAGE = 4096 };

static pthread_mutex_t pool_mutex = PTHREAD_MUTEX_INITIALIZER, table = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_job = PTHREAD_COND_INITIALIZER;
static int journal, tcp_backend, unix_backend, backend_port, there[2], back[2];
static atomic_int is_table_held;
static char byte;

/* The statement after a call keeps it from becoming a jump, which would leave the caller off the stack. */
#define KEEP_FRAME __asm__ volatile("")

FUNCTION void *await_job(void *unused) {
    pthread_mutex_lock(&pool_mutex);
    for (;;) pthread_cond_wait(&has_job, &pool_mutex);
}

FUNCTION void *long_sleep(void *unused) { for (;;) sleep(3600); }
FUNCTION void nap(int us) { usleep(us); KEEP_FRAME; }
FUNCTION void compute(void) { BURN(WAIT_US); }

FUNCTION void *hold_table(void *unused) {
    pthread_mutex_lock(&table);
    is_table_held = 1;
    usleep(WAIT_US);
    pthread_mutex_unlock(&table);
    return NULL;
}

FUNCTION void look_up(void) {
    is_table_held = 0;
    pthread_t holder = start(hold_table, 0);
    while (!is_table_held) sched_yield();
    pthread_mutex_lock(&table);
    pthread_mutex_unlock(&table);
    pthread_detach(holder);
}

FUNCTION void *produce(void *unused) {
    usleep(WAIT_US);
    REQUIRE(write(there[1], &byte, 1) == 1);
    return NULL;
}

FUNCTION void consume(void) {
    pthread_detach(start(produce, 0));
    REQUIRE(read(there[0], &byte, 1) == 1);
}

FUNCTION void fetch(int backend) { REQUIRE(write(backend, &byte, 1) == 1 && read(backend, &byte, 1) == 1); }

FUNCTION void poll_backend(void) {
    struct pollfd reply = {tcp_backend, POLLIN};
    REQUIRE(write(tcp_backend, &byte, 1) == 1 && poll(&reply, 1, 60000) == 1 && read(tcp_backend, &byte, 1) == 1);
}

FUNCTION void run_child(void) {
    pid_t child = fork();
    if (child == 0) usleep(WAIT_US), _exit(0);
    REQUIRE(waitpid(child, NULL, 0) == child);
}

FUNCTION void commit(void) {
    static const char page[PAGE] = {1};
    REQUIRE(pwrite(journal, page, PAGE, 0) == PAGE && fdatasync(journal) == 0);
}

FUNCTION void touch_cold_page(void) {
    REQUIRE(posix_fadvise(journal, 0, PAGE, POSIX_FADV_DONTNEED) == 0);
    volatile char *page = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, journal, 0);
    REQUIRE(*page == 1 && munmap((void *)page, PAGE) == 0);
}

FUNCTION void *hand_back(void *count) {
    for (intptr_t left = (intptr_t)count; left; left--) REQUIRE(read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1);
    return NULL;
}

/* Two threads on one CPU take turns, so that each round trip has two switches. */
FUNCTION void hand_over(intptr_t count) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
    pthread_t partner = start(hand_back, count);
    for (intptr_t left = count; left; left--) REQUIRE(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
    pthread_join(partner, NULL);
}

/* Connects to a new process that listens at `address`, and answers each byte after a delay. */
static int start_backend(void *address, socklen_t length) {
    int family = ((struct sockaddr *)address)->sa_family, listener = socket(family, SOCK_STREAM, 0);
    REQUIRE(bind(listener, address, length) == 0 && listen(listener, 1) == 0 && getsockname(listener, address, &length) == 0);
    if (fork() == 0) {
        int client = accept(listener, NULL, NULL);
        while (read(client, &byte, 1) == 1 && usleep(WAIT_US) == 0 && write(client, &byte, 1) == 1) {}
        _exit(0);
    }
    int backend = socket(family, SOCK_STREAM, 0);
    REQUIRE(connect(backend, address, length) == 0 && close(listener) == 0);
    return backend;
}

/* Prints the nanoseconds that the command took, and the port of the TCP backend. */
FUNCTION void answer(const char *line) {
    int count, us;
    uint64_t began = nanoseconds(CLOCK_MONOTONIC);
    if (sscanf(line, "naps %d %d", &count, &us) == 2) {
        while (count--) nap(us);
    } else if (sscanf(line, "handoffs %d", &count) == 1) {
        hand_over(count);
    } else {
        for (int round = 0; round < ROUNDS; round++) {
            compute(), nap(WAIT_US), look_up(), consume(), fetch(tcp_backend), fetch(unix_backend), poll_backend();
            run_child(), commit(), touch_cold_page();
        }
    }
    printf("%lu %d\n", nanoseconds(CLOCK_MONOTONIC) - began, backend_port);
}

int main(int count, char **arguments) {
    REQUIRE(count == 2 && chdir(arguments[1]) == 0 && pipe(there) == 0 && pipe(back) == 0);
    REQUIRE((journal = open("journal", O_RDWR | O_CREAT, 0600)) >= 0);
    struct sockaddr_in tcp = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_un local = {AF_UNIX, "backend.socket"};
    tcp_backend = start_backend(&tcp, sizeof tcp);
    unix_backend = start_backend(&local, sizeof local);
    backend_port = ntohs(tcp.sin_port);
    for (int thread = 0; thread < POOL_THREADS; thread++) start(await_job, 0);
    start(long_sleep, 0);
    serve_input(answer);
}
