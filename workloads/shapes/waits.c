/* One small program for each kind of wait: `waits NAME`. In each, `first` waits and `second` computes. */

#define DEFINES_FIRST
#include "knobs.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

static enum { SLEEP, FLUSH, REMOTE } kind;
/* The microseconds of `first` and of `second` in one unit of progress. */
static int a, b;
static int file, channel[2];
static pthread_barrier_t barrier;

/* A flush cannot be shortened, so the knob leaves out some of the five. */
FUNCTION void first(int us) {
    static __thread int owed;
    int scaled = SCALED(us, 0);
    if (kind == SLEEP) usleep(scaled);
    if (kind == FLUSH) for (owed += 100 - knobs->faster[0]; owed >= 20; owed -= 20) REQUIRE(pwrite(file, &owed, sizeof owed, 0) > 0 && fdatasync(file) == 0);
    if (kind == REMOTE) REQUIRE(write(channel[0], &scaled, sizeof scaled) > 0 && read(channel[0], &scaled, sizeof scaled) > 0);
    __asm__ volatile("");
}

static void in_turn(intptr_t id) { first(a); second(b); progress(); }

/* The wait is shorter than the work beside it, so shortening the wait gains nothing. */
static void side_by_side(intptr_t id) {
    if (id == 0) first(a); else second(b);
    pthread_barrier_wait(&barrier);
    if (id == 0) progress();
}

static void under_lock(intptr_t id) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    first(a);
    pthread_mutex_unlock(&lock);
    second(b);
    progress();
}

static const struct { const char *name; void (*step)(intptr_t); int kind, threads, a, b; } shapes[] = {
    {"wait-sleep", in_turn, SLEEP, 1, 4000, 2000},
    {"wait-flush", in_turn, FLUSH, 1, 0, 1000},
    {"wait-remote", in_turn, REMOTE, 1, 8000, 3000},
    {"wait-slack", side_by_side, SLEEP, 2, 3000, 6000},
    {"wait-under-lock", under_lock, SLEEP, 3, 3000, 1000},
    {"wait-together", in_turn, SLEEP, 16, 8000, 200},
};

static void (*step)(intptr_t);

static void *repeat(void *id) {
    for (;;) step((intptr_t)id);
}

/* The backend is no child of the program, so `--children` does not record it. It ends when its channel closes. */
static void start_backend(void) {
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, channel) == 0);
    if (fork() == 0) {
        if (fork() == 0) {
            close(channel[0]), close(STDIN_FILENO), close(STDOUT_FILENO), prctl(PR_SET_NAME, "backend");
            for (int us; read(channel[1], &us, sizeof us) > 0 && usleep(us) == 0 && write(channel[1], &us, sizeof us) > 0;) {}
        }
        _exit(0);
    }
    REQUIRE(wait(NULL) > 0);
}

int main(int given, char **arguments) {
    size_t which = 0, known = sizeof shapes / sizeof *shapes;
    while (which < known && (given < 2 || strcmp(shapes[which].name, arguments[1]) != 0)) which++;
    if (which == known) return fputs("waits: no such shape\n", stderr), 2;

    install_knobs();
    step = shapes[which].step, kind = shapes[which].kind, a = shapes[which].a, b = shapes[which].b;
    pthread_barrier_init(&barrier, NULL, shapes[which].threads);
    if (kind == FLUSH) REQUIRE((file = open("/var/tmp", O_TMPFILE | O_WRONLY, 0600)) >= 0);
    if (kind == REMOTE) start_backend();
    for (intptr_t id = 0; id < shapes[which].threads; id++) start(repeat, id);
    serve_input(turn_knobs);
}
