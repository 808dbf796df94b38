// SPDX-License-Identifier: 0BSD
// Start-up code for any Cortex-M, and board.h. The linker script gives the addresses and the clock.
#include "board.h"

#include <string.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYSTICK_CONTROL REGISTER(0xe000e010)
#define SYSTICK_RELOAD REGISTER(0xe000e014)
#define SYSTICK_VALUE REGISTER(0xe000e018)
#define COPROCESSOR_ACCESS REGISTER(0xe000ed88)

enum { SYSTICK_PERIOD = 1 << 24, SYSTICK_INTERRUPTS_ON_CORE_CLOCK = 7, PAINT = 0x5aa5c33c };
enum { HOST_OPEN = 1, HOST_CLOSE = 2, HOST_PRINT = 4, HOST_WRITE = 5, HOST_READ = 6, HOST_LENGTH = 12, HOST_EXIT = 32 };
enum { OPEN_TO_READ = 1, OPEN_TO_WRITE = 5, PROGRAM_ENDED = 0x20026 };

extern uint32_t board_stack_limit[], board_stack_top[];
extern char board_data_image[], board_data_start[], board_data_end[], board_bss_start[], board_bss_end[];
extern char board_megahertz[];  // its address is the number
int main(void);

static volatile uint32_t systick_periods;
static uintptr_t painted_from;

static intptr_t ask_host(int operation, const void *arguments) {
    register intptr_t result __asm__("r0") = operation;
    register const void *block __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xab" : "+r"(result) : "r"(block) : "memory");
    return result;
}

void board_print(const char *text) { ask_host(HOST_PRINT, text); }

void board_print_number(uint64_t number) {
    char digits[21] = {0}, *first = digits + 20;
    do *--first = (char)('0' + number % 10);
    while (number /= 10);
    board_print(first);
}

void board_exit(int code) {
    for (;;) ask_host(HOST_EXIT, (const intptr_t[]){PROGRAM_ENDED, code});
}

static _Noreturn void fail(const char *problem, const char *path) {
    board_print(problem), board_print(path), board_print("\n");
    board_exit(2);
}

static intptr_t open_file(const char *path, int mode) {
    const intptr_t file = ask_host(HOST_OPEN, (const intptr_t[]){(intptr_t)path, mode, (intptr_t)strlen(path)});
    if (file < 0) fail("cannot open ", path);
    return file;
}

size_t board_read(const char *path, void *data, size_t capacity) {
    const intptr_t file = open_file(path, OPEN_TO_READ), bytes = ask_host(HOST_LENGTH, &file);
    if ((size_t)bytes > capacity) fail("too many bytes in ", path);
    if (bytes && ask_host(HOST_READ, (const intptr_t[]){file, (intptr_t)data, bytes})) fail("cannot read ", path);
    ask_host(HOST_CLOSE, &file);
    return (size_t)bytes;
}

void board_write(const char *path, const void *data, size_t bytes) {
    const intptr_t file = open_file(path, OPEN_TO_WRITE);
    if (bytes && ask_host(HOST_WRITE, (const intptr_t[]){file, (intptr_t)data, (intptr_t)bytes}))
        fail("cannot write ", path);
    ask_host(HOST_CLOSE, &file);
}

uint64_t board_nanoseconds(void) {
    uint32_t periods, left;
    do periods = systick_periods, left = SYSTICK_VALUE;
    while (periods != systick_periods || left == 0);
    return ((uint64_t)periods * SYSTICK_PERIOD + (SYSTICK_PERIOD - left)) * 1000 / (uintptr_t)board_megahertz;
}

void board_paint_stack(void) {
    __asm__ volatile("mov %0, sp" : "=r"(painted_from));
    for (volatile uint32_t *word = board_stack_limit; (uintptr_t)word < painted_from; word++) *word = PAINT;
    painted_from = (uintptr_t)__builtin_dwarf_cfa();
}

size_t board_stack_used(void) {
    const volatile uint32_t *word = board_stack_limit;
    while (*word == PAINT) word++;
    return painted_from - (uintptr_t)word;
}

static void on_fault(void) { fail("the processor faulted", ""); }
static void on_systick(void) { systick_periods++; }

void board_reset(void) {
#ifdef __ARM_FP
    COPROCESSOR_ACCESS |= 0xf << 20;
    __asm__ volatile("dsb\n isb" ::: "memory");
#endif
    memcpy(board_data_start, board_data_image, (uintptr_t)board_data_end - (uintptr_t)board_data_start);
    memset(board_bss_start, 0, (uintptr_t)board_bss_end - (uintptr_t)board_bss_start);
    SYSTICK_RELOAD = SYSTICK_PERIOD - 1;
    SYSTICK_VALUE = 0;
    SYSTICK_CONTROL = SYSTICK_INTERRUPTS_ON_CORE_CLOCK;
    board_exit(main());
}

// The other faults are not enabled, so they arrive as a hard fault.
__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*non_maskable)(void), (*hard_fault)(void), (*unused[11])(void), (*systick)(void);
} vectors = {board_stack_top, board_reset, on_fault, on_fault, {0}, on_systick};
