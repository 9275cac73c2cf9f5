/* A library for `plugin_host`. */

#include "work.h"

FUNCTION void plugin_loop(void) {
    BURN(4000)
}
