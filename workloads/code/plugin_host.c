/* Loads the library named by a line of input. From then on, that library's loop is the bottleneck. */

#include "lockstep.h"

#include <dlfcn.h>

static void (*volatile plugin)(void);

static void call_plugin(void) {
    if (plugin) plugin();
}

FUNCTION static void own_work(void) {
    BURN(500)
}

static void load(const char *line) {
    void *library = dlopen(strndupa(line, strcspn(line, "\n")), RTLD_NOW);
    REQUIRE(library && (plugin = dlsym(library, "plugin_loop")));
    puts("loaded");
}

int main(void) {
    start_lockstep(call_plugin, own_work);
    serve_input(load);
}
