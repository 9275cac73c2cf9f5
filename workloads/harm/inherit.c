/* `inherit show FILE` appends to FILE what this process has inherited: signal dispositions and mask, resource limits and
 * descriptors. `inherit STATE COMMAND...` runs a command in one of several states: `default`, `ignored`, `blocked`,
 * `limited`, `extra` (descriptors), or `closed` followed by the digits of standard descriptors. */

#include "work.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>

enum { SIGNALS = 64, DESCRIPTORS = 1024 };

static void copy_lines(FILE *to, const char *path, const char *prefix) {
    FILE *from = fopen(path, "r");
    for (char line[256]; fgets(line, sizeof line, from);)
        if (strncmp(line, prefix, strlen(prefix)) == 0) fputs(line, to);
    fclose(from);
}

static int show(const char *path) {
    char is_open[DESCRIPTORS];
    for (int number = 0; number < DESCRIPTORS; number++) is_open[number] = fcntl(number, F_GETFD) >= 0;
    FILE *report = fopen(path, "a");
    for (int number = 0; number < DESCRIPTORS; number++)
        if (is_open[number]) fprintf(report, "descriptor %d\n", number);
    copy_lines(report, "/proc/self/status", "SigIgn");
    copy_lines(report, "/proc/self/status", "SigBlk");
    copy_lines(report, "/proc/self/limits", "Max");
    return fclose(report);
}

int main(int count, char **arguments) {
    REQUIRE(count > 2);
    const char *state = arguments[1];
    if (strcmp(state, "show") == 0) return show(arguments[2]);

    /* The syscalls are raw, because glibc refuses the two signals that it reserves. */
    unsigned long action[4] = {(unsigned long)(strcmp(state, "ignored") == 0 ? SIG_IGN : SIG_DFL)};
    unsigned long mask = strcmp(state, "blocked") == 0 ? ~0ul : 0;
    for (int signal = 1; signal <= SIGNALS; signal++) syscall(SYS_rt_sigaction, signal, action, NULL, sizeof mask);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
    if (strcmp(state, "limited") == 0) {
        REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){200, 1000}) == 0);
        REQUIRE(setrlimit(RLIMIT_STACK, &(struct rlimit){4 << 20, 64 << 20}) == 0);
    }
    if (strcmp(state, "extra") == 0) REQUIRE(dup2(0, 3) == 3 && dup2(0, 9) == 9 && dup2(0, 700) == 700);
    if (strncmp(state, "closed", 6) == 0)
        for (const char *digit = state + 6; *digit; digit++) close(*digit - '0');
    REQUIRE(execv(arguments[2], arguments + 2) == 0);
}
