// Calls the export of support/lookup.py rightly and wrongly. It is both C and C++.
#include <stdalign.h>
#include <stdio.h>
#include <string.h>

#include "lookup.h"

#define CHECK(condition) \
    if (!(condition)) return fprintf(stderr, "line %d: %s\n", __LINE__, #condition), 1

alignas(LOOKUP_ALIGNMENT) static unsigned char workspace[LOOKUP_WORKSPACE_BYTES];
alignas(LOOKUP_ALIGNMENT) static unsigned char state[LOOKUP_STATE_BYTES];
alignas(LOOKUP_ALIGNMENT) static unsigned char not_the_weights[LOOKUP_WEIGHTS_BYTES];

static taut_status plan(lookup_options options) {
    lookup_executor executor;
    size_t bytes;
    return lookup_plan(&options, &bytes, &executor);
}

static int check_plan(const lookup_options good) {
    lookup_options bad = good;
    CHECK(plan(good) == TAUT_OK);
    bad = good, bad.size = 0;
    CHECK(plan(bad) == TAUT_ERROR_OPTIONS);
    bad = good, bad.threads = -1;
    CHECK(plan(bad) == TAUT_ERROR_OPTIONS);
    bad = good, bad.dims.seq = LOOKUP_DIM_SEQ_MAX + 1;
    CHECK(plan(bad) == TAUT_ERROR_SHAPE);
    bad = good, bad.state = NULL;
    CHECK(plan(bad) == TAUT_ERROR_NULL);
    bad = good, bad.state = state + 1;
    CHECK(plan(bad) == TAUT_ERROR_ALIGNMENT);
    bad = good, bad.weights = not_the_weights, bad.weights_bytes = sizeof not_the_weights;
    CHECK(plan(bad) == TAUT_ERROR_WEIGHTS);
    CHECK(lookup_plan(&good, NULL, NULL) == TAUT_ERROR_NULL);
    return 0;
}

static int check_run(lookup_options options) {
    int64_t ids[] = {9, 0, 5};
    float gain = 2, values[LOOKUP_OUTPUT_VALUES_ELEMENTS], positive[LOOKUP_OUTPUT_POSITIVE_ELEMENTS];
    int8_t facts[2];
    const lookup_inputs inputs = {ids, &gain}, missing = {ids, NULL};
    lookup_outputs outputs = {values, positive, facts, {{0}, {0}, {0}}};
    lookup_executor executor;
    size_t bytes;

    CHECK(lookup_plan(&options, &bytes, &executor) == TAUT_OK && bytes <= LOOKUP_WORKSPACE_BYTES);
    options.threads = 3, options.dims.seq = 3;
    CHECK(lookup_plan(&options, &bytes, &executor) == TAUT_OK && bytes == LOOKUP_WORKSPACE_BYTES_FOR(3));
    CHECK(executor.shapes.values[1] == 3 && executor.shapes.positive[0] == 32);
    for (int call = 1; call <= 2; call++) {
        CHECK(lookup_run(&executor, workspace, &inputs, &outputs) == TAUT_OK && facts[0] == call);
    }
    CHECK(outputs.shapes.values[1] == 3 && outputs.shapes.positive[0] == 2 && positive[0] == 9 && positive[1] == 1);
    CHECK(lookup_reset(&executor) == TAUT_OK);
    CHECK(lookup_run(&executor, workspace, &inputs, &outputs) == TAUT_OK && facts[0] == 1);

    CHECK(lookup_run(&executor, NULL, &inputs, &outputs) == TAUT_ERROR_NULL);
    CHECK(lookup_run(&executor, workspace, &missing, &outputs) == TAUT_ERROR_NULL);
    CHECK(lookup_run(&executor, workspace + 4, &inputs, &outputs) == TAUT_ERROR_ALIGNMENT);
    ids[2] = 10;
    CHECK(lookup_run(&executor, workspace, &inputs, &outputs) == TAUT_ERROR_INDEX);

    options.dims.seq = 1;
    CHECK(lookup_plan(&options, &bytes, &executor) == TAUT_ERROR_SHAPE);
    CHECK(strcmp(executor.problem, "seq must be at least 2") == 0);
    CHECK(lookup_run(&executor, workspace, &inputs, &outputs) == TAUT_ERROR_OPTIONS);
    return 0;
}

static int check_quantisation(void) {
    CHECK(LOOKUP_OUTPUT_FACTS_SCALE == 0.5f && LOOKUP_OUTPUT_FACTS_ZERO_POINT == -3);
    CHECK(lookup_dequantize_output_facts(1) == 2.0f && lookup_quantize_output_facts(2.0f) == 1);
    CHECK(lookup_quantize_output_facts(0.25f) == -3 && lookup_quantize_output_facts(0.75f) == -1);
    CHECK(lookup_quantize_output_facts(1e30f) == 127 && lookup_quantize_output_facts(-1e30f) == -128);
    return 0;
}

int main(void) {
    lookup_options options = LOOKUP_OPTIONS_INIT;
    options.state = state;
    if (check_plan(options) || check_run(options) || check_quantisation()) return 1;
    puts("done");
    return 0;
}
