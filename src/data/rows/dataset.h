/* dataset.h: rows of token ids in host memory, and how texts become them. */
#pragma once
#include "base/tensor.h"
#include "data/rows/stats.h"
#include "tokenizer/tokenizer.h"

/* One row of data, an example. Each side ends with the end token; a row that is only to be decoded
 * has no target. */
struct example {
    const int32_t *source, *target;
    int32_t source_length, target_length;
    struct {
        int32_t first, last;
    } unpooled; /* So many positions at each end of the source are left out of an embedder's pool.
                 */
    int32_t masked; /* So many of the source's last positions are padding, and no keys. */
};

/* A row of choices or of documents has several targets, one after another. The first id of each
 * further one is stored as its complement. This is where the one that starts at `first` ends. */
static inline int32_t example_target_end(struct example row, int32_t first) {
    int32_t end = first + 1;
    while (end < row.target_length && row.target[end] >= 0) end++;
    return end;
}

struct lengths {
    int32_t source, target;
};

static inline struct lengths lengths_max(struct lengths a, struct lengths b) {
    return (struct lengths){a.source > b.source ? a.source : b.source,
                            a.target > b.target ? a.target : b.target};
}

/* Zeroed, it is empty. */
struct dataset {
    int64_t count;
    struct lengths longest;
    int64_t target_tokens;
    struct token_list tokens;
    size_t *ends; /* Two a row: where its source and its target end in `tokens`. */
    size_t ends_capacity;
};

/* How a file's records become rows: the [data] settings of these names. */
struct row_format {
    const char *encoding, *records, *source, *target, *source_prefix, *truncate;
    const struct string_list *columns, *choices;
    struct lengths limits;
    uint64_t held_below; /* Rows whose source has a lower hash are left out; see holdout.h. */
    const char *setting; /* These four as in table_request. */
    struct range slice;
    bool keeps_blank_rows;
    const struct trec_run *run;
    bool is_unique;                      /* Rows whose source came before are left out. */
    const struct string_list *negatives; /* NULL unless the objective is contrastive. */
    const char *query_prompt, *document_prompt;
    bool lowers_case;
    bool needs_choices; /* Even without targets. */
};

/* A source, and the bytes of it that data.truncate names. */
struct source_text {
    const char *text;
    struct range field;
};

struct encoding {
    const struct tokenizer *tokenizer;
    struct token_list prefix; /* Of every source. */
    struct lengths limits;    /* A longer text keeps its start and its end token. */
    bool truncates_field;     /* A longer source loses the end of its field instead. */
    size_t
        cue_size; /* The last bytes of each source, which outlast even what precedes the field. */
    size_t negatives;     /* Further targets of each row. */
    bool is_running_text; /* Sources are to be joined: no prefix, end token or limit. */
};

/* For rows that have a source and perhaps a target. Release it with encoding_free. */
struct encoding encoding_of(struct row_format format, const struct tokenizer *tokenizer);
void encoding_free(struct encoding *encoding);

/* Tokenizes a row and counts it in `stats`. `target` may be NULL. */
void dataset_add_texts(struct dataset *dataset, const struct encoding *encoding,
                       struct stats *stats, struct source_text source, const char *target);
/* Gives the last row, which has none yet, all these targets. Returns a new array that says of each
 * whether it was truncated. */
bool *dataset_add_targets(struct dataset *dataset, const struct encoding *encoding,
                          struct stats *stats, const struct string_list *targets);
/* Both at once, for a row to train on: with the first target, and any negatives after it. */
void dataset_add_pair(struct dataset *dataset, const struct encoding *encoding, struct stats *stats,
                      struct source_text source, const struct string_list *targets);
void dataset_add(struct dataset *dataset, struct example row);
struct example dataset_row(const struct dataset *dataset, int64_t row);
/* The host memory that it takes, at most. */
size_t dataset_bytes(const struct dataset *dataset);
/* Empties it and keeps its memory. */
void dataset_clear(struct dataset *dataset);
void dataset_free(struct dataset *dataset);

/* Equal for the same ids in the same rows, whatever files they came from. */
uint64_t dataset_fingerprint(const struct dataset *dataset);
/* What a run of rows that starts at `first_row` adds to the fingerprint of all rows. */
uint64_t dataset_fingerprint_from(uint64_t fingerprint, int64_t first_row);
