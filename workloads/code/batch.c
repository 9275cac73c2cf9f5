/* A batch job with no progress point. A third of the job is serial; of the two parallel parts, one has slack.
 * The job exits with the status given as its argument. */

#include "work.h"

FUNCTION static void serial_part(void) { BURN(50000) }
FUNCTION static void long_part(void) { BURN(100000) }
FUNCTION static void *short_part(void *unused) { BURN(40000) return NULL; }

int main(int count, char **arguments) {
    serial_part();
    pthread_t helper = start(short_part, 0);
    long_part();
    pthread_join(helper, NULL);
    return count > 1 ? atoi(arguments[1]) : 0;
}
