/* tune.c: prints what a tuning has found as one JSON object. */
#include "cli/commands.h"

#include "cli/json_output.h"
#include "diagnostics/diagnostics.h"

status command_tune(const struct invocation *call) {
    if (!call->settings->run.output)
        return fail(STATUS_BAD_INPUT, "tune records its choices in a run's folder.\nName the run's "
                                      "input file, or set run.output.");
    struct tune_result result;
    TRY(tune_run(&result, call->grid, call->settings));
    if (!grid_is_leader(call->grid)) return OK;
    // clang-format off
    json_auto_t *root = json_pack(
        "{si si si si sf sf}",
        "tried", result.tried,
        "improved", result.won,
        "rejected", result.rejected,
        "untried", result.left,
        "default_s", result.default_seconds,
        "tuned_s", result.seconds);
    // clang-format on
    json_print_line(root, JSON_REAL_PRECISION(6));
    return OK;
}
