/* objective.h: turns a chunk of running text into a row, by hiding part of it.
 * Checkpoints rely on exactly these rows. */
#pragma once
#include "data/rows/dataset.h"
#include "io/table/template.h"
#include "settings/settings.h"

static inline struct row_format row_format_of(const struct data_settings *data) {
    const struct lengths limits = {(int32_t)data->max_source_tokens,
                                   (int32_t)data->max_target_tokens};
    size_t field; /* A task may inherit a data.truncate that is meant for other tasks. */
    const bool truncates =
        data->truncate && pattern_find_field(data->source, data->truncate, &field) == 1;
    return (struct row_format){
        .encoding = data->encoding,
        .columns = &data->columns,
        .choices = &data->choices,
        .truncate = truncates ? data->truncate : NULL,
        .records = data->records,
        .source = data->source,
        .target = data->target,
        .source_prefix = data->source_prefix,
        .negatives = data->objective == OBJECTIVE_CONTRASTIVE ? &data->negatives : NULL,
        .query_prompt = data->query_prompt,
        .document_prompt = data->document_prompt,
        .lowers_case = data->lowers_case,
        .limits = limits};
}

enum { MOST_DENOISERS = 7 };

struct denoiser {
    double density;   /* The mean share of hidden tokens. */
    double mean_span; /* 0 hides one span at the end, with no sentinel: a prefix language model. */
    struct token_list lead; /* What starts the source: the prefix, a tag and any start token. */
};

struct objective {
    const struct tokenizer *tokenizer;
    struct denoiser denoisers[MOST_DENOISERS];
    int count; /* 0 for supervised rows, to which the rest does not apply. */
    int32_t chunk_length;
    struct lengths longest;
    int32_t shortest_source; /* Of a whole chunk. */
};

/* Takes the longest chunk whose source always fits. Refuses settings whose targets do not, or that
 * need more sentinels than exist. Free `out` whether or not this fails. */
status objective_open(struct objective *out, const struct data_settings *data,
                      const struct tokenizer *tokenizer);
void objective_free(struct objective *objective);

/* How many rows a text of `tokens` gives. A shorter last chunk is kept, if it can be split. */
int64_t objective_chunks(const struct objective *objective, int64_t tokens);
/* `key` decides the denoiser and the noise. */
struct lengths objective_lengths(const struct objective *objective, uint64_t key, int32_t length);
/* Writes the row into `ids`, which holds longest.source + longest.target ids. */
struct example objective_apply(const struct objective *objective, int32_t *ids, uint64_t key,
                               const int32_t *chunk, int32_t length);
