#include "checkpoint/train_state.h"

#include "base/memory.h"

#include <string.h>

#define MEMBER(name) (((struct train_state *)0)->name)
#define FIELD(name, kind) \
    { #name, kind, offsetof(struct train_state, name), sizeof MEMBER(name) }

/* Checkpoints store these names, so none may change. */
const struct train_state_field train_state_fields[] = {
    FIELD(step, TRAIN_STATE_INTEGER),
    FIELD(updates, TRAIN_STATE_INTEGER),
    FIELD(skipped_in_a_row, TRAIN_STATE_INTEGER),
    FIELD(epoch, TRAIN_STATE_INTEGER),
    FIELD(row, TRAIN_STATE_INTEGER),
    FIELD(evaluated_step, TRAIN_STATE_INTEGER),
    FIELD(best_step, TRAIN_STATE_INTEGER),
    FIELD(best_score, TRAIN_STATE_REAL),
    FIELD(best_loss, TRAIN_STATE_REAL),
    FIELD(evaluations_since_best, TRAIN_STATE_INTEGER),
    FIELD(former_best_step, TRAIN_STATE_INTEGER),
    FIELD(ending, TRAIN_STATE_ENDING),
    FIELD(metrics_bytes, TRAIN_STATE_INTEGER),
    FIELD(events_bytes, TRAIN_STATE_INTEGER),
    FIELD(train_fingerprint, TRAIN_STATE_FINGERPRINT),
    FIELD(validation_fingerprint, TRAIN_STATE_FINGERPRINT),
    FIELD(base_fingerprint, TRAIN_STATE_FINGERPRINT),
    FIELD(from_fingerprint, TRAIN_STATE_FINGERPRINT),
    FIELD(arrays_fingerprint, TRAIN_STATE_FINGERPRINT),
    FIELD(adapter_fingerprint, TRAIN_STATE_FINGERPRINT),
    FIELD(run_id, TRAIN_STATE_FINGERPRINT),
    FIELD(random_id, TRAIN_STATE_FINGERPRINT),
    FIELD(notes_exports, TRAIN_STATE_INTEGER),
    FIELD(loss_scale, TRAIN_STATE_REAL),
    FIELD(hidden_shrinks, TRAIN_STATE_TEXT),
    FIELD(fp8_scales, TRAIN_STATE_TEXT),
    FIELD(origin, TRAIN_STATE_TEXT),
    FIELD(hub_commit, TRAIN_STATE_TEXT),
    {0},
};

static const char *const ending_names[] = {
    [ENDING_NONE] = "none", [ENDING_COMPLETE] = "complete", [ENDING_PATIENCE] = "patience"};

struct train_state train_state_defaults(void) {
    return (struct train_state){.evaluated_step = -1, .best_step = -1, .former_best_step = -1};
}

const char *train_state_ending_name(enum ending ending) { return ending_names[ending]; }

bool train_state_parse_ending(enum ending *out, const char *name) {
    for (size_t i = 0; i < COUNT_OF(ending_names); i++) {
        if (strcmp(name, ending_names[i]) != 0) continue;
        *out = (enum ending)i;
        return true;
    }
    return false;
}
