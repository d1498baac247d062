#include "checkpoint/train_state.h"

#include "base/memory.h"

#include <string.h>

#define MEMBER(name) (((struct train_state *)0)->name)
#define FIELD(name, kind) \
    { #name, kind, offsetof(struct train_state, name), sizeof MEMBER(name) }

/* Checkpoints store these names, so none may change. */
static const struct train_state_field fields[] = {
    FIELD(step, PROGRESS_INTEGER),
    FIELD(updates, PROGRESS_INTEGER),
    FIELD(skipped_in_a_row, PROGRESS_INTEGER),
    FIELD(epoch, PROGRESS_INTEGER),
    FIELD(row, PROGRESS_INTEGER),
    FIELD(evaluated_step, PROGRESS_INTEGER),
    FIELD(best_step, PROGRESS_INTEGER),
    FIELD(best_score, PROGRESS_REAL),
    FIELD(evaluations_since_best, PROGRESS_INTEGER),
    FIELD(ending, PROGRESS_ENDING),
    FIELD(metrics_bytes, PROGRESS_INTEGER),
    FIELD(events_bytes, PROGRESS_INTEGER),
    FIELD(train_fingerprint, PROGRESS_FINGERPRINT),
    FIELD(validation_fingerprint, PROGRESS_FINGERPRINT),
    FIELD(base_fingerprint, PROGRESS_FINGERPRINT),
    FIELD(loss_scale, PROGRESS_REAL),
    FIELD(hidden_shrinks, PROGRESS_TEXT),
    FIELD(origin, PROGRESS_TEXT),
    FIELD(hub_commit, PROGRESS_TEXT),
};

static const char *const ending_names[] = {
    [ENDING_NONE] = "none", [ENDING_COMPLETE] = "complete", [ENDING_PATIENCE] = "patience"};

const struct train_state_field *train_state_fields(size_t *count) {
    *count = COUNT_OF(fields);
    return fields;
}

struct train_state train_state_defaults(void) {
    return (struct train_state){.evaluated_step = -1, .best_step = -1};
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
