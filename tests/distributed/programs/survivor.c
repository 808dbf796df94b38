// Four ranks call a model with a barrier. One is late, then two die in turn. Each prints what every call returned.
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "layers.h"

static _Alignas(LAYERS_ALIGNMENT) unsigned char workspace[LAYERS_WORKSPACE_BYTES], state[LAYERS_STATE_BYTES];
static float x[LAYERS_INPUT_X_ELEMENTS], y[LAYERS_OUTPUT_Y_ELEMENTS];
static pthread_t caller;
static FILE *results;

// MPI's profiling interface lets the test see who calls it.
int MPI_Ibarrier(MPI_Comm communicator, MPI_Request *request) {
    if (!pthread_equal(pthread_self(), caller)) abort();
    return PMPI_Ibarrier(communicator, request);
}

static bool nap(void *patience, double seconds) {
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
    return !patience || seconds < *(double *)patience;
}

static void call(const char *name, const layers_options *options) {
    layers_executor executor;
    size_t bytes;
    taut_status status = layers_plan(options, &bytes, &executor);
    if (status == TAUT_OK) status = layers_run(&executor, workspace, &(layers_inputs){x}, &(layers_outputs){.y = y});
    fprintf(results, "%s %d %g\n", name, status, status ? 0 : y[0]);
    fflush(results);
}

static void shrink(layers_options *options, taut_elastic *elastic) {
    MPI_Comm old = options->communicator;
    if (taut_shrink(old, &options->communicator, elastic) != TAUT_OK) abort();
    if (old != MPI_COMM_WORLD) MPI_Comm_free(&old);
    options->elastic = elastic;
}

int main(void) {
    caller = pthread_self();
    results = stdout;
    int granted, rank, old_to_new[4], new_to_old[4];
    taut_elastic elastic = {.old_to_new = old_to_new, .new_to_old = new_to_old};
    layers_options options = LAYERS_OPTIONS_INIT;
    options.state = state;
    options.threads = 2;
    options.keep_waiting = nap;
    call("before_mpi", &options);

    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &granted);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    char path[32];
    sprintf(path, "%d.results", rank);
    FILE *input = fopen("x.raw", "rb");
    if (!input || fread(x, sizeof x, 1, input) != 1 || !(results = fopen(path, "w"))) abort();
    call("together", &options);

    // Rank 3 stays away until all the others have timed out, rank 2 by its own choice.
    double patience = 0.05;
    options.timeout_us = rank == 2 ? 0 : 50000;
    options.context = rank == 2 ? &patience : NULL;
    const double started = MPI_Wtime();
    if (rank != 3) call("late", &options);
    if (rank != 3) fprintf(results, "waited %g\n", MPI_Wtime() - started);
    fclose(fopen((char[]){(char)('a' + rank), 0}, "w"));
    while (access("a", F_OK) || access("b", F_OK) || access("c", F_OK)) nap(NULL, 0);
    options.timeout_us = 0;
    options.context = NULL;
    shrink(&options, &elastic);
    call("recovered", &options);

    for (int victim = 0; victim <= 2; victim += 2) {
        int all = 1;
        MPIX_Comm_agree(options.communicator, &all);
        if (rank == victim) raise(SIGKILL);
        call("killed", &options);
        shrink(&options, &elastic);
        call("shrunk", &options);
    }
    fprintf(results, "table %d %d %d %d %d %d\n", elastic.size, old_to_new[0], old_to_new[1], old_to_new[2],
            new_to_old[0], new_to_old[1]);
    elastic.size++;
    call("stale", &options);
    return MPI_Finalize();
}
