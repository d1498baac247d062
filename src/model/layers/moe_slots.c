#include "model/layers/moe_slots.h"

#include "base/index_lists.h"

#include <string.h>

enum { MOST_SLOT_MULTIPLE = 32 };

static int32_t *filled_list(struct index_lists *lists, const int32_t **on_device, int64_t count,
                            int32_t filling) {
    int32_t *list = index_lists_add(lists, on_device, count);
    for (int64_t i = 0; i < count; i++) list[i] = filling;
    return list;
}

/* Numbers each served token among its expert's. In decoding, each token is an example. */
static void admit_tokens(struct pass *pass, struct moe_slots *slots, struct index_lists *lists,
                         int32_t *of_tokens, const int32_t *choices) {
    const struct architecture *a = &pass->params->architecture;
    const struct sequences *sequences = &pass->side->sequences;
    int32_t *examples = filled_list(lists, &slots->examples, sequences->tokens, -1);
    int32_t *counts = filled_list(lists, &slots->counts, (int64_t)pass->rows * a->experts, 0);
    for (int32_t t = 0; pass->decoding && t < sequences->tokens; t++)
        of_tokens[t] = (int32_t)slots->of_experts[choices[t]].count++;
    for (int32_t row = 0; row < pass->rows; row++, counts += a->experts)
        for (int32_t t = sequences->host_offsets[row]; t < sequences->host_offsets[row + 1]; t++) {
            examples[t] = row;
            if (counts[choices[t]]++ < a->expert_capacity)
                of_tokens[t] = (int32_t)slots->of_experts[choices[t]].count++;
            else
                pass->dropped_tokens++;
        }
}

static void fill_lists(struct pass *pass, struct moe_slots *slots, struct index_lists *lists,
                       const int32_t *choices, int64_t multiple) {
    int32_t *of_tokens = filled_list(lists, &slots->of_tokens, pass_tokens(pass), -1);
    admit_tokens(pass, slots, lists, of_tokens, choices);
    slots->count = 0;
    for (int32_t e = 0; e < pass->params->architecture.experts; e++) {
        struct range *own = &slots->of_experts[e];
        *own = (struct range){slots->count, round_up(own->count, multiple)};
        slots->count += own->count;
    }
    int32_t *tokens = filled_list(lists, &slots->tokens, slots->count, -1);
    int32_t *token_indices = filled_list(lists, &slots->token_indices, slots->count, 0);
    for (int32_t t = 0; t < pass_tokens(pass); t++) {
        if (of_tokens[t] < 0) continue;
        of_tokens[t] += (int32_t)slots->of_experts[choices[t]].first;
        tokens[of_tokens[t]] = t;
        if (pass->training) token_indices[of_tokens[t]] = pass->side->host_token_indices[t];
    }
    OP(pass->backend, upload, lists->device.data, lists->host.data, index_lists_end(lists));
}

/* Memory is planned for the most that one expert can get, and time for an even routing. */
static void imagine_slots(struct pass *pass, struct moe_slots *slots,
                          const struct index_lists *lists, int64_t multiple) {
    if (!pass->backend->timeline) slots->experts = 1;
    slots->count = 0;
    for (int e = 0; e < slots->experts; e++) {
        const int64_t own = range_share(pass_tokens(pass), slots->experts, e).count;
        slots->of_experts[e] = (struct range){slots->count, round_up(own, multiple)};
        slots->count += slots->of_experts[e].count;
    }
    if (!pass->backend->timeline) slots->count = slots->most;
    OP(pass->backend, upload, NULL, NULL, tensor_bytes(lists->device));
}

void moe_slots_assign(struct pass *pass, struct moe_slots *slots, tensor choices) {
    const int64_t tokens = choices.rows, experts = pass->params->architecture.experts;
    /* Each expert's slots are padded to this, to keep the matmuls' shapes few. */
    const int64_t multiple = min_of(pass->backend->token_multiple, MOST_SLOT_MULTIPLE);
    slots->most = tokens + min_of(experts, tokens) * (multiple - 1);
    memset(slots->of_experts, 0, (size_t)experts * sizeof *slots->of_experts);
    /* Two lists by token, two by slot, and the counts. */
    const int64_t indices = 2 * tokens + 2 * slots->most + pass->rows * experts;
    struct index_lists lists = {.device = take(pass->saved, DTYPE_I32, 1, indices)};
    lists.host = take_like(pass->pinned, lists.device);
    const tensor host_choices = take_like(pass->pinned, choices);

    slots->experts = (int)experts;
    OP(pass->backend, download, host_choices.data, choices.data, tensor_bytes(choices));
    const bool has_choices = grid_synchronize(pass->grid);
    if (pass_is_dry_run(pass)) {
        imagine_slots(pass, slots, &lists, multiple);
        return;
    }
    if (!has_choices) memset(host_choices.data, 0, tensor_bytes(choices));
    fill_lists(pass, slots, &lists, host_choices.data, multiple);
}
