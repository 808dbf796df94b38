// SPDX-License-Identifier: 0BSD
// What a program on an emulated board can ask for. Files and text go to the host through semihosting.
#ifndef TAUT_BOARD_H
#define TAUT_BOARD_H

#include <stddef.h>
#include <stdint.h>

void board_print(const char *text);
void board_print_number(uint64_t number);
_Noreturn void board_exit(int code);

// Each ends the program if it fails. A file may be shorter than `capacity`; board_read gives its length.
size_t board_read(const char *path, void *data, size_t capacity);
void board_write(const char *path, const void *data, size_t bytes);

// Since reset. Under `-icount shift=0` QEMU's clock moves a nanosecond for each instruction.
uint64_t board_nanoseconds(void);

// Fills the free stack with a pattern, and later finds how far below the caller it was overwritten.
void board_paint_stack(void);
size_t board_stack_used(void);

#endif
