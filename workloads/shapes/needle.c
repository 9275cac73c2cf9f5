/* Thirty functions, of which only `step_17` matters, although it is not the hottest.
 *
 * One thread runs `step_17` and then sleeps as if for a device. Another thread runs the other 29, and has slack.
 */

#include "work.h"

DECLARE_MARK(done)

#define STEP(number, us) FUNCTION void step_##number(void) { BURN(us) }
STEP(00, 2000)
STEP(01, 1600)
STEP(02, 1300)
STEP(03, 400)
STEP(04, 350)
STEP(05, 300)
STEP(06, 300)
STEP(07, 250)
STEP(08, 250)
STEP(09, 200)
STEP(10, 200)
STEP(11, 200)
STEP(12, 150)
STEP(13, 150)
STEP(14, 150)
STEP(15, 150)
STEP(16, 150)
STEP(17, 1200)
STEP(18, 100)
STEP(19, 100)
STEP(20, 100)
STEP(21, 100)
STEP(22, 100)
STEP(23, 100)
STEP(24, 100)
STEP(25, 100)
STEP(26, 100)
STEP(27, 100)
STEP(28, 100)
STEP(29, 100)

static pthread_barrier_t barrier;

static void *background(void *unused) {
    static void (*const steps[])(void) = {
        step_00, step_01, step_02, step_03, step_04, step_05, step_06, step_07, step_08, step_09,
        step_10, step_11, step_12, step_13, step_14, step_15, step_16, step_18, step_19, step_20,
        step_21, step_22, step_23, step_24, step_25, step_26, step_27, step_28, step_29,
    };
    for (;; pthread_barrier_wait(&barrier))
        for (size_t index = 0; index < sizeof steps / sizeof *steps; index++) steps[index]();
}

static void *foreground(void *unused) {
    for (;;) {
        step_17();
        usleep(11000);
        pthread_barrier_wait(&barrier);
        MARK(done);
    }
}

int main(void) {
    pthread_barrier_init(&barrier, NULL, 2);
    start(background, 0);
    start(foreground, 0);
    serve_input(NULL);
}
