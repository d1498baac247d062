/* decoding.c: has the tokenizer write texts in the way that the targets are written. */
#include "data/mixture.h"

#include "base/auto.h"

/* Above this share, spaces before punctuation are how the targets are written, and no slip. */
static const double untidy_share = 0.05;

/* Those of pretraining are decoded from ids, as their predictions will be. */
static void decode_references_again(struct validation *validation,
                                    const struct tokenizer *tokenizer) {
    for (size_t i = 0; i < validation->input_count; i++) {
        struct eval_input *input = &validation->inputs[i];
        const struct example row = dataset_row(&validation->rows, input->row);
        AUTO(buffer_free) struct buffer text = {0};
        tokenizer_decode(tokenizer, &text, row.target, (size_t)row.target_length);
        string_list_free(&input->references);
        string_list_add(&input->references, buffer_text(&text));
    }
}

void mixture_fit_decoding(struct mixture *mixture, struct tokenizer *tokenizer) {
    struct token_list markers = {0};
    bool keeps_spaces = false;
    for (const struct task *task = mixture->tasks; task < mixture->tasks + mixture->count; task++) {
        const struct stats *stats =
            task->cache ? &cache_summary(task->cache)->stats : &task->validation.stats;
        stats_list_markers(stats, tokenizer, &markers);
        stats_list_markers(&task->validation.stats, tokenizer, &markers);
        keeps_spaces |= stats_target_share(stats, STATS_UNTIDY) > untidy_share;
    }
    tokenizer_keep_in_text(tokenizer, &markers, keeps_spaces);
    free(markers.ids);
    for (struct task *task = mixture->tasks; task < mixture->tasks + mixture->count; task++) {
        if (!task->objective.count) continue;
        decode_references_again(&task->validation, tokenizer);
        decode_references_again(&task->test, tokenizer);
    }
}
