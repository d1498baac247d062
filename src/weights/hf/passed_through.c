#include "weights/hf/passed_through.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/model_json.h"
#include "weights/hf/extras.h"

#define PART "passed_through"

static bool is_passed(const struct architecture *a, const char *name) {
    for (const char *const *start = a->family->passed_through; start && *start; start++)
        if (string_starts_with(name, *start)) return true;
    return false;
}

void passed_through_note(char **extras, struct string_list *unexpected,
                         const struct architecture *a, const char *path) {
    AUTO(string_list_free) struct string_list all = *unexpected;
    *unexpected = (struct string_list){0};
    for (size_t i = 0; i < all.count; i++)
        if (!is_passed(a, all.items[i])) string_list_add(unexpected, all.items[i]);
    if (all.count == unexpected->count) return;
    AUTO_FREE char *from = path_absolute(path);
    json_auto_t *note = json_pack("{so* si si}", "from", json_string(from), "count",
                                  (int)(all.count - unexpected->count), "d_model", a->d_model);
    extras_set_part(extras, PART, note);
}

static bool is_dense(const struct stored_tensor *stored) {
    struct stored_tensor packed = *stored;
    stored_pack(&packed, false);
    bool is = stored->is_readable && stored->dimensions > 0 && stored_count(stored) > 0;
    for (int i = 0; i < stored->dimensions; i++)
        is &= stored->shape[i] == 1 || stored->strides[i] == packed.strides[i];
    return is;
}

static status find_tensors(struct passed_through *out, const json_t *note,
                           const struct architecture *a) {
    const char *from = model_json_text(note, "from");
    if (json_integer_value(json_object_get(note, "d_model")) != a->d_model)
        return fail(STATUS_BAD_INPUT, "%s: they fit another d_model.", from);
    if (!path_exists(from)) return fail(STATUS_BAD_INPUT, "%s is gone.", from);
    TRY(state_dict_open(&out->files, from));
    AUTO(string_list_free) struct string_list names = {0};
    state_dict_list_unclaimed(&names, &out->files);
    out->tensors = memory_new(names.count + 1, sizeof(struct stored_tensor *));
    for (size_t i = 0; i < names.count; i++) {
        if (!is_passed(a, names.items[i])) continue;
        const struct stored_tensor *stored = state_dict_claim(&out->files, names.items[i]);
        if (stored && is_dense(stored)) out->tensors[out->count++] = stored;
    }
    if (out->count == json_integer_value(json_object_get(note, "count"))) return OK;
    return fail(STATUS_BAD_INPUT, "%s does not have them all as dense arrays of reals.", from);
}

struct passed_through passed_through_open(const struct grid *grid, const char *extras,
                                          const struct architecture *a) {
    struct passed_through passed = {0};
    json_auto_t *note = extras_part(extras, PART);
    if (!json_object_size(note) || !a->family->passed_through || a->is_encoder) return passed;
    const status found = grid_agree(grid, find_tensors(&passed, note, a));
    if (found.code == STATUS_OK) return passed;
    passed.count = 0;
    log_warning("this export is for text only. It lacks the tensors for images, such as %s*, which "
                "are copied from the model that the run began with: %s\nPut that model back, and "
                "run `t5mpi export` on the run.",
                a->family->passed_through[0], found.message);
    return passed;
}

status passed_through_read(tensor host, const struct stored_tensor *stored, struct block block) {
    struct stored_tensor matrix = *stored;
    matrix.dimensions = 2;
    matrix.shape[1] = stored->shape[stored->dimensions - 1];
    matrix.shape[0] = stored_count(stored) / matrix.shape[1];
    stored_pack(&matrix, false);
    return stored_read(host, &matrix, block);
}

void passed_through_close(struct passed_through *passed) {
    state_dict_close(&passed->files);
    free((void *)passed->tensors);
}
