/* The program of the demo: a service whose bottleneck uses next to no CPU time.
 *
 * Each worker looks a price up, and then renders a page. Rendering takes nearly all the CPU time. But the look-up asks
 * another process, and holds a lock while it waits for the answer, so the workers mostly queue for that lock.
 */

#include "work.h"

#include <sys/prctl.h>
#include <sys/socket.h>

enum { WORKERS = 3, LOOK_UP_US = 3000, RENDER_US = 1200 };

DECLARE_MARK(page)
static int channel[2];
static pthread_mutex_t connection_lock = PTHREAD_MUTEX_INITIALIZER;

FUNCTION void look_up_price(void) {
    char item = 0;
    REQUIRE(write(channel[0], &item, 1) == 1 && read(channel[0], &item, 1) == 1);
}

FUNCTION void render_page(void) { BURN(RENDER_US) }

static void *serve(void *unused) {
    for (;;) {
        pthread_mutex_lock(&connection_lock);
        look_up_price();
        pthread_mutex_unlock(&connection_lock);
        render_page();
        MARK(page);
    }
}

/* The database ends when its channel closes. */
static void run_database(void) {
    close(channel[0]), prctl(PR_SET_NAME, "database");
    for (char item; read(channel[1], &item, 1) == 1 && usleep(LOOK_UP_US) == 0 && write(channel[1], &item, 1) == 1;) {}
    _exit(0);
}

int main(void) {
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, channel) == 0);
    if (fork() == 0) run_database();
    for (int worker = 0; worker < WORKERS; worker++) start(serve, 0);
    serve_input(NULL);
}
