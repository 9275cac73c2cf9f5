/* Keeps one thread busy under `outer`, in the way that the argument names. It also builds with musl. */

#define MARKS_NONE
#include "work.h"

#include <fcntl.h>
#include <signal.h>

static const char *mode;

FUNCTION static void leaf(void) { BURN(1000) }

FUNCTION static void descend(int depth) {
    depth ? descend(depth - 1) : leaf();
    __asm__ volatile("");
}

FUNCTION static void format_numbers(void) {
    char text[64];
    for (int i = 0; i < 1000; i++) snprintf(text, sizeof text, "%f", i * 0.37);
}

static void on_signal(int number) {
    leaf();
    __asm__ volatile("");
}

/* Hand-written functions with the unwind rules of glibc's and OpenSSL's assembly, and one with no frame that a walk could
 * find. None keeps a frame pointer. */
void return_in_register(void), frame_in_register(void), frame_in_expression(void), lose_frame(void);
#define ASSEMBLY(name, body) ".type " #name ", @function\n" #name ":\n" body ".size " #name ", .-" #name "\n"
#define SPIN "mov $1000000, %ecx; 1: dec %ecx; jnz 1b\n"
__asm__(".text\n"
    ASSEMBLY(return_in_register,
        ".cfi_startproc; pop %rdi; .cfi_adjust_cfa_offset -8; .cfi_register rip, rdi\n" SPIN
        "jmp *%rdi; .cfi_endproc\n")
    ASSEMBLY(frame_in_register,
        ".cfi_startproc; mov %rsp, %r11; .cfi_def_cfa_register r11; sub $200, %rsp; and $-64, %rsp\n" SPIN
        "mov %r11, %rsp; .cfi_def_cfa_register rsp; ret; .cfi_endproc\n")
    /* The escape says that the CFA is *(rsp + 16) + 8. */
    ASSEMBLY(frame_in_expression,
        ".cfi_startproc; mov %rsp, %rax; .cfi_def_cfa_register rax; sub $200, %rsp; and $-64, %rsp; mov %rax, 16(%rsp)\n"
        ".cfi_escape 0x0f, 5, 0x77, 16, 0x06, 0x23, 8; xor %eax, %eax\n" SPIN
        "mov 16(%rsp), %rsp; .cfi_def_cfa rsp, 8; ret; .cfi_endproc\n")
    ASSEMBLY(lose_frame,
        "push %rbp; mov %rsp, %rdx; and $-64, %rsp; mov $1, %ebp\n" SPIN "mov %rdx, %rsp; pop %rbp; ret\n"));

FUNCTION void outer(void) {
    static char block[1 << 16];
    static int zeros;
    if (atoi(mode)) descend(atoi(mode));
    if (!strcmp(mode, "format")) format_numbers();
    if (!strcmp(mode, "search")) REQUIRE(!memrchr(block, 1 + zeros, sizeof block));
    if (!strcmp(mode, "signal")) raise(SIGUSR1);
    if (!strcmp(mode, "lose")) lose_frame();
    if (!strcmp(mode, "rules")) return_in_register(), frame_in_register(), frame_in_expression();
    if (!strcmp(mode, "read")) REQUIRE(read(zeros ?: (zeros = open("/dev/zero", O_RDONLY)), block, sizeof block) > 0);
    __asm__ volatile("");
}

static void *work(void *unused) {
    for (;;) outer();
}

static void leave_main_thread(const char *line) { pthread_exit(NULL); }

int main(int count, char **arguments) {
    mode = arguments[1];
    signal(SIGUSR1, on_signal);
    start(work, 0);
    serve_input(leave_main_thread);
}
