/* bench.c: prints the speed of training steps as one JSON object. */
#include "cli/commands.h"

#include "base/log.h"
#include "cli/json_output.h"
#include "diagnostics/diagnostics.h"

#include <string.h>

static double seconds_in_matmuls(const struct bench_result *result) {
    for (const struct op_time *op = result->ops; op < result->ops + BACKEND_OP_SLOTS; op++)
        if (op->name && strcmp(op->name, "multiply") == 0) return op->seconds;
    return 0;
}

static void log_pair(const char *name, double measured, double calculated) {
    log_info("  %-24s %10.3f %10.3f", name, 1000 * measured, 1000 * calculated);
}

/* Logs each calculated time beside the measured one, and returns them in the same form. */
static json_t *compare_with_calculated(const struct bench_result *result) {
    const struct step_time *time = &result->calculated;
    log_info("Milliseconds, measured here and calculated for the %s. The measured ops each include "
             "a launch and a wait.\n  %-24s %10s %10s",
             result->card->title, "", "measured", "calculated");
    json_t *ops = json_object();
    for (int slot = 0; slot < BACKEND_OP_SLOTS; slot++) {
        const struct op_time op = result->ops[slot];
        if (!op.name) continue;
        log_pair(op.name, op.seconds, time->ops[slot]);
        json_object_set_new(ops, op.name, json_real(time->ops[slot]));
    }
    log_pair("communication", result->communication_seconds, time->communication);
    json_object_set_new(ops, "communication", json_real(time->communication));
    log_pair("a step, with overlap", result->step_seconds, time->seconds);
    return json_pack("{ss sf so}", "gpu", result->card->name, "step_seconds", time->seconds, "ops",
                     ops);
}

static void print_result(const struct bench_result *result) {
    json_t *ops = json_object();
    for (const struct op_time *op = result->ops; op < result->ops + BACKEND_OP_SLOTS; op++)
        if (op->name) json_object_set_new(ops, op->name, json_real(op->seconds));
    json_object_set_new(ops, "communication", json_real(result->communication_seconds));
    // clang-format off
    json_auto_t *root = json_pack(
        "{sf sf sf so? sf so s{sI sI}}",
        "step_s", result->step_seconds,
        "rows_per_s", (double)result->rows / result->step_seconds,
        "tflops", result->flops / result->step_seconds / 1e12,
        "gemm_tflops", json_real(result->matmul_flops / seconds_in_matmuls(result) / 1e12),
        "peak_gib", (double)result->peak_bytes / (1 << 30),
        "ops", ops,
        "sent_bytes", "data", (json_int_t)result->sent.data,
                      "model", (json_int_t)result->sent.model);
    // clang-format on
    if (result->card) json_object_set_new(root, "calculated", compare_with_calculated(result));
    json_print_line(root, JSON_REAL_PRECISION(6));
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
