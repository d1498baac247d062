/* bench.c: prints the speed of training steps as one JSON object. */
#include "cli/commands.h"

#include "diagnostics/bench.h"

#include <stdio.h>
#include <string.h>

static double seconds_in_products(const struct bench_result *result) {
    for (const struct op_time *op = result->ops; op < result->ops + BACKEND_OP_SLOTS; op++)
        if (op->name && strcmp(op->name, "multiply") == 0) return op->seconds;
    return 0;
}

static void print_result(const struct bench_result *result) {
    printf("{\"step_s\": %.6g, \"rows_per_s\": %.6g, \"tflops\": %.6g, \"gemm_tflops\": %.6g, "
           "\"peak_gib\": %.4g, \"ops\": {",
           result->step_seconds, (double)result->rows / result->step_seconds,
           result->flops / result->step_seconds / 1e12,
           result->product_flops / seconds_in_products(result) / 1e12,
           (double)result->peak_bytes / (1 << 30));
    for (const struct op_time *op = result->ops; op < result->ops + BACKEND_OP_SLOTS; op++)
        if (op->name) printf("\"%s\": %.6f, ", op->name, op->seconds);
    printf("\"communication\": %.6f}, \"sent_bytes\": {\"data\": %.0f, \"model\": %.0f}}\n",
           result->communication_seconds, result->sent.data, result->sent.model);
}

status command_bench(const struct invocation *call) {
    struct settings *settings = call->settings;
    if (!settings->model.from && !settings->model.preset)
        settings->model.preset = string_copy("t5-small");
    struct bench_result result;
    TRY(bench_run(&result, call->grid, settings));
    if (grid_is_leader(call->grid)) print_result(&result);
    return OK;
}
