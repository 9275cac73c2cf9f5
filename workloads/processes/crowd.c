/* Hands out jobs one at a time. A job is mostly `job_work`, wherever it runs:
 *
 *   crowd threads N    on one of N threads
 *   crowd short-lived  on a new thread
 *   crowd prefork N    in one of N worker processes, each of which is replaced after 50 jobs
 */

#include "work.h"

#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

DECLARE_MARK(job)

static struct { sem_t waiting, finished; } *jobs;
static const char *mode;

FUNCTION static void job_work(void) { BURN(3000) }
FUNCTION static void hand_out(void) { BURN(500) }

static void *work(void *how_many) {
    for (intptr_t left = (intptr_t)how_many; left != 0; left--) {
        sem_wait(&jobs->waiting);
        job_work();
        MARK(job);
        sem_post(&jobs->finished);
    }
    return NULL;
}

static void *keep_a_worker(void *unused) {
    for (;;) {
        pid_t worker = fork();
        if (worker == 0) prctl(PR_SET_PDEATHSIG, SIGKILL), work((void *)50), _exit(7);
        int status;
        REQUIRE(waitpid(worker, &status, 0) == worker && WEXITSTATUS(status) == 7);
    }
}

static void *dispatch(void *unused) {
    for (;;) {
        hand_out();
        sem_post(&jobs->waiting);
        if (strcmp(mode, "short-lived") == 0) pthread_join(start(work, 1), NULL);
        sem_wait(&jobs->finished);
    }
}

int main(int count, char **arguments) {
    REQUIRE(count > 1);
    mode = arguments[1];
    jobs = mmap(NULL, sizeof *jobs, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(&jobs->waiting, 1, 0);
    sem_init(&jobs->finished, 1, 0);
    for (int left = count > 2 ? atoi(arguments[2]) : 0; left > 0; left--)
        start(strcmp(mode, "prefork") == 0 ? keep_a_worker : work, -1);
    start(dispatch, 0);
    serve_input(NULL);
}
