/* Calls `step` 100 times in a new thread, which then execs this program. That does the same, and exits with 7. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((noipa)) void step(void) {
    for (volatile int i = 0; i < 100000; i++) {}
}

static void *work(void *arguments) {
    char **argv = arguments;
    for (int i = 0; i < 100; i++) step();
    if (!argv[1]) execl(argv[0], argv[0], "again", NULL);
    exit(7);
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_create(&thread, 0, work, argv);
    for (;;) pause();
}
