// Runs one of many programs once. Each buffer has exactly its stated size, so that a sanitizer sees any overrun.
// Arguments: the program, the threads, and how many inputs and outputs there are.
// Standard input holds each buffer as a length and its bytes: dims, weights, workspace, state, measured, the inputs
// and the outputs. Standard output gets the status, and then the bytes of those from state on.
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>

#include "programs.h"

enum { DIMS, WEIGHTS, WORKSPACE, STATE, MEASURED, PORTS, MOST_BUFFERS = 1024 };

static void *buffers[MOST_BUFFERS];
static int64_t lengths[MOST_BUFFERS];
static int program, inputs;

static void work(taut_thread *thread, const void *job) {
    (void)job;
    programs[program](thread, buffers[DIMS], buffers[WEIGHTS], buffers[STATE], buffers[WORKSPACE],
                      (const void *const *)(buffers + PORTS), buffers + PORTS + inputs, buffers[MEASURED]);
}

int main(int count, char **arguments) {
    if (count != 5) return 2;
    program = atoi(arguments[1]), inputs = atoi(arguments[3]);
    const int total = PORTS + inputs + atoi(arguments[4]);
    for (int i = 0; i < total; i++) {
        if (i == MOST_BUFFERS || fread(&lengths[i], sizeof *lengths, 1, stdin) != 1) return 2;
        if (posix_memalign(&buffers[i], 64, (size_t)lengths[i])) return 2;
        if (fread(buffers[i], 1, (size_t)lengths[i], stdin) != (size_t)lengths[i]) return 2;
    }
    putchar(taut_run_team(atoi(arguments[2]), work, NULL));
    for (int i = STATE; i < total; i++) fwrite(buffers[i], 1, (size_t)lengths[i], stdout);
    return 0;
}
