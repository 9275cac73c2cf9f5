/* A thousand small functions. Each line of input is answered after one call of each function or, if the line is a
 * number, after that many calls of the last function. */

#include "work.h"

static volatile long sink;

#define TEN(each, stem) each(stem##0) each(stem##1) each(stem##2) each(stem##3) each(stem##4) each(stem##5) each(stem##6) each(stem##7) each(stem##8) each(stem##9)
#define HUNDRED(each, stem) TEN(each, stem##0) TEN(each, stem##1) TEN(each, stem##2) TEN(each, stem##3) TEN(each, stem##4) TEN(each, stem##5) TEN(each, stem##6) TEN(each, stem##7) TEN(each, stem##8) TEN(each, stem##9)
#define ALL(each) HUNDRED(each, f_0) HUNDRED(each, f_1) HUNDRED(each, f_2) HUNDRED(each, f_3) HUNDRED(each, f_4) HUNDRED(each, f_5) HUNDRED(each, f_6) HUNDRED(each, f_7) HUNDRED(each, f_8) HUNDRED(each, f_9)

#define DEFINE(name) FUNCTION void name(void) { sink += __COUNTER__; }
#define CALL(name) name();

ALL(DEFINE)

static void call_all(const char *line) {
    int calls = atoi(line);
    if (calls == 0) { ALL(CALL) }
    while (calls-- > 0) f_999();
    puts("done");
}

int main(void) { serve_input(call_all); }
