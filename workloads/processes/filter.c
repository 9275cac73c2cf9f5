/* `filter make N | filter use` is a pipeline in which making is the slower stage. `use` prints the blocks it got. */

#include "work.h"

DECLARE_MARK(block)

FUNCTION static void make_block(void) { BURN(2000) }
FUNCTION static void use_block(void) { BURN(800) }

int main(int count, char **arguments) {
    static char block[1 << 15];
    int blocks = 0;
    REQUIRE(count > 1);
    if (strcmp(arguments[1], "make") == 0) {
        for (blocks = atoi(arguments[2]); blocks > 0; blocks--) {
            make_block();
            REQUIRE(write(1, block, sizeof block) == sizeof block);
        }
        return 0;
    }
    for (; fread(block, sizeof block, 1, stdin) == 1; blocks++) {
        use_block();
        MARK(block);
    }
    fprintf(stderr, "%d blocks\n", blocks);
}
