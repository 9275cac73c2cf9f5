/* Programs that ptrace would change. The argument picks one. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static double seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

__attribute__((noipa)) void step(void) {
    for (volatile int i = 0; i < 100000; i++) {}
}

static void *kill_then_exit(void *unused) {
    for (int i = 0; i < 100; i++) step();
    kill(getpid(), SIGTERM);
    _exit(0);
}

static void do_nothing(int signal) {}

/* Works under a signal timer. Answers each line of standard input with the longest stall so far, in seconds. */
static double longest_stall;
static void *answer(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, 0);
    for (char line[8]; fgets(line, sizeof line, stdin);) printf("%f\n", *(volatile double *)&longest_stall);
    exit(0);
}

int main(int argc, char **argv) {
    pthread_t thread;
    setlinebuf(stdout);
    if (!strcmp(argv[1], "fatal-signal")) {
        pthread_create(&thread, 0, kill_then_exit, 0);
        pause();
    } else if (!strcmp(argv[1], "timer")) {
        struct timeval interval = {0, atoi(argv[2])};
        signal(SIGALRM, do_nothing);
        pthread_create(&thread, 0, answer, 0);
        puts("ready");
        setitimer(ITIMER_REAL, &(struct itimerval){interval, interval}, 0);
        for (double last = seconds();;) {
            step();
            double now = seconds();
            if (now - last > longest_stall) *(volatile double *)&longest_stall = now - last;
            last = now;
        }
    }
    for (int i = 0; i < 100; i++) step();
}
