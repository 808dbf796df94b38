// Runs two exports of support/lookup.py in one program, on one workspace.
#include <stdio.h>

#include "first.h"
#include "second.h"

static _Alignas(FIRST_ALIGNMENT) unsigned char workspace[FIRST_WORKSPACE_BYTES];

int main(void) {
    const int64_t ids[FIRST_INPUT_IDS_ELEMENTS] = {9};
    float gain = 1, firsts[32], seconds[32], positive[32];
    int8_t facts[2];
    first_executor first;
    second_executor second;
    size_t bytes;
    if (first_plan(NULL, &bytes, &first) || second_plan(NULL, &bytes, &second)) return 1;
    first_outputs from_first = {.values = firsts, .positive = positive, .facts = facts};
    second_outputs from_second = {.values = seconds, .positive = positive, .facts = facts};
    if (first_run(&first, workspace, &(first_inputs){ids, &gain}, &from_first)) return 1;
    if (second_run(&second, workspace, &(second_inputs){ids, &gain}, &from_second)) return 1;
    printf("%g %g\n", firsts[0], seconds[0]);
    return 0;
}
