#include "infer/choosing.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "data/objective.h"
#include "data/rows/choices.h"
#include "io/table/notes.h"

#include <jansson.h>
#include <math.h>
#include <string.h>

status choosing_check(const struct data_settings *data, const struct tokenizer *tokenizer) {
    if (!choices_are_fixed(&data->choices)) return OK;
    AUTO(encoding_free) struct encoding encoding = encoding_of(row_format_of(data), tokenizer);
    AUTO(dataset_free) struct dataset encoded = {0};
    AUTO(stats_free) struct stats unused = {0};
    json_auto_t *seen = json_object();
    for (size_t i = 0; i < data->choices.count; i++) {
        const char *text = data->choices.items[i];
        dataset_add_texts(&encoded, &encoding, &unused, (struct source_text){.text = ""}, text);
        const struct example row = dataset_row(&encoded, (int64_t)i);
        const size_t size = (size_t)row.target_length * sizeof *row.target;
        const char *twin =
            json_string_value(json_object_getn(seen, (const char *)row.target, size));
        if (twin)
            return settings_refuse(
                data, "data.choices",
                "the choices %.100s and %.100s become the same tokens, so the model cannot tell "
                "them apart.\nGive them other names, which its vocabulary can spell within "
                "data.max_target_tokens.",
                excerpt_of(twin).text, excerpt_of(text).text);
        json_object_setn_new_nocheck(seen, (const char *)row.target, size,
                                     json_string_nocheck(text));
    }
    return OK;
}

/* ---- The passes ---- */

struct scoring {
    struct session *session;
    struct choice_loss *next;
};

static status score_micro_batch(void *context, const struct micro_batch *micro, int64_t first) {
    (void)first;
    struct scoring *scoring = context;
    struct session *session = scoring->session;
    const int32_t *offsets = micro->target.sequences.host_offsets;
    const int32_t targets = micro->row_count + micro->further_targets;
    const tensor on_device =
        tensor_rows(model_evaluate(session->eval_model, micro), 0, offsets[targets]);
    OP(session->backend, download, session->host_losses.data, on_device.data,
       tensor_bytes(on_device));
    TRY(grid_finish(session->grid));
    for (int32_t i = 0; i < targets; i++) {
        struct choice_loss loss = {0};
        for (int32_t token = offsets[i]; token < offsets[i + 1]; token++) {
            loss.text += loss.end;
            loss.end = tensor_get(session->host_losses, token, LOSS_CROSS_ENTROPY);
        }
        *scoring->next++ = loss;
    }
    return OK;
}

/* Takes as many of the row's first targets as a row of the plan has room for. */
static struct example take_targets(struct example *row, const struct batch_plan *plan) {
    struct example taken = *row;
    int32_t end = example_target_end(*row, 0);
    for (int32_t further = 0; end < row->target_length && further < plan->further_targets;
         further++) {
        const int32_t next = example_target_end(*row, end);
        if (next > plan->tokens.target / plan->rows) break;
        end = next;
    }
    taken.target_length = end;
    row->target += end;
    row->target_length -= end;
    return taken;
}

status choosing_losses_own(struct choice_loss *losses, struct session *session,
                           struct stopping *stopping, const struct example *examples, int64_t count,
                           struct task_progress progress) {
    AUTO_FREE struct example *parts = NULL;
    size_t part_count = 0, capacity = 0;
    for (int64_t i = 0; i < count; i++) {
        for (struct example rest = examples[i]; rest.target_length > 0;) {
            parts = memory_reserve(parts, &capacity, part_count + 1, sizeof *parts);
            parts[part_count++] = take_targets(&rest, &session->eval_plan);
        }
    }
    return inference_run_batches(session, stopping, score_micro_batch,
                                 &(struct scoring){session, losses}, parts, (int64_t)part_count,
                                 progress);
}

/* ---- The pick ---- */

static int64_t characters_in(const char *text) {
    int64_t count = 0;
    for (; *text; count++) utf8_take(&text);
    return count;
}

static struct candidate candidate_of(const struct choice_row *row, size_t index, int32_t tokens,
                                     const struct settings *settings) {
    const bool has_end = settings->decode.choice_end_token;
    struct candidate candidate = {row->texts->items[index],
                                  -row->losses[index].text - (has_end ? row->losses[index].end : 0),
                                  .tokens = tokens - !has_end, .truncated = row->truncated[index]};
    const enum choice_length unit = settings->decode.normalize_choices;
    const int64_t length = unit == CHOICE_PER_TOKEN       ? candidate.tokens
                           : unit == CHOICE_PER_CHARACTER ? characters_in(candidate.text)
                                                          : 1;
    candidate.score = candidate.log_probability / (double)max_of(length, 1);
    return candidate;
}

size_t choosing_pick(struct candidate *best, struct buffer *probabilities,
                     const struct choice_row *row, const struct settings *settings) {
    const size_t count = row->texts->count;
    AUTO_FREE struct candidate *candidates = memory_new(count, sizeof *candidates);
    size_t chosen = 0;
    int32_t start = 0;
    for (size_t i = 0; i < count; i++) {
        const int32_t end = example_target_end(row->example, start);
        candidates[i] = candidate_of(row, i, end - start, settings);
        if (candidates[i].score > candidates[chosen].score) chosen = i;
        start = end;
    }
    *best = candidates[chosen];
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += exp(candidates[i].score - best->score);
    buffer_clear(probabilities);
    for (size_t i = 0; i < count; i++) {
        const double share = exp(candidates[i].score - best->score) / sum;
        buffer_printf(probabilities, "%s%s", i ? ", " : "[",
                      isfinite(share) ? exact_real(share).text : "null");
    }
    buffer_printf(probabilities, "]");
    return chosen;
}
