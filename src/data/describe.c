/* describe.c: the report on a run's data. */
#include "data/mixture.h"

#include "base/auto.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/stop.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { QUICKLY_SEARCHED_ROWS = 1 << 20, QUICKLY_SEARCHED_TOKENS = 1 << 26 }; /* Per rank. */

static uint64_t source_hash(struct example row) {
    return XXH3_64bits(row.source, (size_t)row.source_length * sizeof(int32_t));
}

static int ascending(const void *left, const void *right) {
    const uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Counts the rows of `held_out` whose source is among the first `searched` training rows. */
static int64_t count_shared(const struct dataset *held_out, const struct cache *cache,
                            int64_t searched, const struct grid *grid) {
    const size_t count = (size_t)held_out->count;
    AUTO_FREE uint64_t *hashes = memory_new(count, sizeof *hashes);
    AUTO_FREE bool *is_found = memory_new(count, sizeof *is_found);
    for (size_t i = 0; i < count; i++) hashes[i] = source_hash(dataset_row(held_out, (int64_t)i));
    qsort(hashes, count, sizeof *hashes, ascending);

    const struct range mine =
        range_share(searched, grid_size(grid, GRID_ALL), grid_rank(grid, GRID_ALL));
    for (int64_t row = mine.first; row < mine.first + mine.count; row++) {
        if (stop_check().code != STATUS_OK) break; /* The next phase heeds it. */
        const uint64_t hash = source_hash(cache_row(cache, row));
        const uint64_t *found = bsearch(&hash, hashes, count, sizeof hash, ascending);
        if (found) is_found[found - hashes] = true;
    }
    grid_agree_patiently(grid, OK); /* A long search on another rank is no stall. */
    grid_host_all_reduce(grid, GRID_ALL, is_found, (int)count, MPI_C_BOOL, MPI_LOR);
    int64_t shared = 0;
    /* A search for equal hashes always ends at the same one. */
    for (size_t i = 0; i < count; i++) {
        const uint64_t *found = bsearch(&hashes[i], hashes, count, sizeof *hashes, ascending);
        shared += is_found[found - hashes];
    }
    return shared;
}

static void warn_of_shared_rows(const struct task *task, const struct validation *validation,
                                const struct grid *grid, bool is_thorough) {
    const struct cache_summary *summary = cache_summary(task->cache);
    const struct dataset *held_out = task->objective.count ? &validation->texts : &validation->rows;
    const int64_t quickly = min_of(
        QUICKLY_SEARCHED_ROWS, QUICKLY_SEARCHED_TOKENS / divide_up(summary->tokens, summary->rows));
    const int64_t searched =
        is_thorough ? summary->rows : min_of(summary->rows, quickly * grid_size(grid, GRID_ALL));
    const int64_t shared = count_shared(held_out, task->cache, searched, grid);
    if (shared)
        log_warning("%s%" PRId64 " of the %" PRId64
                    " %s %s also in the training data, which flatters the scores.",
                    searched < summary->rows ? "at least " : "", shared, held_out->count,
                    validation == &task->test ? "test" : "validation",
                    task->objective.count ? "texts are" : "rows have a source that is");
}

static void warn_of_unspaced_references(const struct task *task,
                                        const struct validation *validation) {
    if (!string_list_has(&task->eval->metrics, "bleu") || task->eval->bleu_tokenizer >= BLEU_ZH)
        return;
    size_t needing[BLEU_CHAR + 1] = {0};
    for (size_t i = 0; i < validation->input_count; i++)
        needing[metrics_bleu_tokenizer_for(validation->inputs[i].references.items[0])]++;
    const size_t unspaced = needing[BLEU_ZH] + needing[BLEU_CHAR];
    if (4 * unspaced > validation->input_count)
        log_warning("%zu of the %zu references are in a script without spaces, where BLEU takes a "
                    "whole clause for one word.\nSet eval.bleu_tokenizer = \"%s\".",
                    unspaced, validation->input_count,
                    needing[BLEU_ZH] > needing[BLEU_CHAR] ? "zh" : "char");
}

static void describe_rows(const struct task *task, const char *kind, int64_t rows,
                          const struct stats *stats, const char *limit_key, int64_t source_limit) {
    AUTO(buffer_free) struct buffer line = {0};
    buffer_printf(&line, "%s data%s%s: %" PRId64 " rows", kind, task->name ? " of " : "",
                  task->name ? task->name : "", rows);
    if (task->objective.count)
        buffer_printf(
            &line,
            ", each a chunk of %d tokens that gives a source of up to %d and a target of up to %d",
            task->objective.chunk_length, task->objective.longest.source,
            task->objective.longest.target);
    log_info("%s.", line.bytes);
    for (enum stats_side side = 0; side < STATS_SIDES; side++) stats_log_lengths(stats, side);
    stats_warn(stats, STATS_SOURCE, limit_key, source_limit);
    stats_warn(stats, STATS_TARGET, "data.max_target_tokens", task->data->max_target_tokens);
}

static void warn_of_repeated_sources(const struct validation *validation) {
    json_auto_t *first_references = json_object();
    bool references_differ = false;
    for (size_t i = 0; i < validation->input_count; i++) {
        const struct eval_input *input = &validation->inputs[i];
        const char *reference = input->references.items[0];
        const char *first = json_string_value(json_object_get(first_references, input->source));
        if (first)
            references_differ |= strcmp(first, reference) != 0;
        else
            json_object_set_new_nocheck(first_references, input->source,
                                        json_string_nocheck(reference));
    }
    if (references_differ)
        log_warning("the %zu rows of %s have only %zu different sources, and each row is scored "
                    "against its own target alone, which lowers the scores. To take a source's "
                    "targets as its references, set eval.group_by to the source's column.",
                    validation->input_count, validation->key, json_object_size(first_references));
}

static void describe_held_out(const struct task *task, const char *kind,
                              const struct validation *validation, const struct grid *grid,
                              bool is_thorough) {
    if (!validation->rows.count) return;
    describe_rows(task, kind, validation->rows.count, &validation->stats, "eval.max_source_tokens",
                  task->eval->max_source_tokens);
    const int64_t cut = stats_truncated(&validation->choice_stats, STATS_TARGET);
    if (cut)
        log_warning("%" PRId64 " choices are truncated to %" PRId64
                    " tokens. To keep them whole, raise data.max_target_tokens.",
                    cut, task->data->max_target_tokens);
    if (!task->eval->group_by && !task->objective.count && !validation->choices.count)
        warn_of_repeated_sources(validation);
    if (task->cache) warn_of_shared_rows(task, validation, grid, is_thorough);
}

void mixture_describe(const struct mixture *mixture, const struct grid *grid, bool is_thorough) {
    for (const struct task *task = mixture->tasks; task < mixture->tasks + mixture->count; task++) {
        if (task->cache)
            describe_rows(task, "Training", task->rows, &cache_summary(task->cache)->stats,
                          "data.max_source_tokens", task->data->max_source_tokens);
        if (task->subset)
            log_info("  data.train_subset has drawn them from %" PRId64 ".", task->all_rows);
        if (task->cache && task->name)
            log_info("  share of the mixture: %.3g%%", 100 * task->share);
        describe_held_out(task, "Validation", &task->validation, grid, is_thorough);
        describe_held_out(task, "Test", &task->test, grid, is_thorough);
        warn_of_unspaced_references(task,
                                    task->validation.input_count ? &task->validation : &task->test);
    }
}
