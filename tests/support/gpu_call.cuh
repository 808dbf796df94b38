// One call of a model, which is opened on the first. MODEL(x) is NAME_x.
extern "C" __attribute__((visibility("default"))) taut_status MODEL(call)(const void *weights, size_t weights_bytes,
                                                                          [[maybe_unused]] const ptrdiff_t *dims,
                                                                          const MODEL(inputs) * inputs,
                                                                          MODEL(outputs) * outputs) {
    static MODEL(options) options = MODEL_OPTIONS_INIT;
    static void *workspace;
    options.weights = weights, options.weights_bytes = weights_bytes;
    if (!workspace) TAUT_CHECK(MODEL(open)(&options, &workspace));
#if MODEL_DIMS
    memcpy(&options.dims, dims, sizeof options.dims);
#endif
    MODEL(executor) executor;
    size_t workspace_bytes;
    TAUT_CHECK(MODEL(plan)(&options, &workspace_bytes, &executor));
    return MODEL(run)(&executor, workspace, inputs, outputs);
}
#undef MODEL
#undef MODEL_OPTIONS_INIT
#undef MODEL_DIMS
