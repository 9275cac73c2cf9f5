/* A server with eight requests in flight, which one thread serves in turn. The queue drains every 64 requests.
 * With `leak`, only every other request ends. */

#include "work.h"

static int leaks;

#ifdef MARKS_COZ
#define BEGIN() COZ_BEGIN("request")
#define END() COZ_END("request")
#else
FUNCTION static void request_begins(void) { sched_getcpu(); }
FUNCTION static void request_ends(void) { sched_getcpu(); }
#define BEGIN() request_begins()
#define END() request_ends()
#endif

FUNCTION static void serve(void) { BURN(500) }

static void *server(void *unused) {
    for (;;) {
        for (int request = -8; request < 64; request++) {
            if (request >= 0) serve();
            if (request >= 0 && !(leaks && request % 2)) END();
            if (request < 56) BEGIN();
        }
    }
}

int main(int count, char **arguments) {
    leaks = count > 1 && strcmp(arguments[1], "leak") == 0;
    start(server, 0);
    serve_input(NULL);
}
