/* chunk.h: the rows of a file that predict or score holds at one time, and their records. */
#pragma once
#include "data/rows/rows.h"
#include "infer/inference.h"

struct chunk_target {
    char *text;
    int64_t row; /* In the chunk. */
    bool truncated;
};

struct chunk {
    const struct settings *settings;
    int64_t first_row;
    int64_t row_count;
    struct dataset dataset; /* An example for each row or, to score, for each target of each row. */
    struct chunk_target *targets; /* To score: one for each example. */
    size_t target_capacity;
    struct stats stats;
    struct string_list kept; /* For each row, the text of each predict.keep column. */
    struct buffer records;   /* On the leader, once the rows are processed. */
    int64_t truncated;       /* Predictions or targets that reached their limit. */
};

/* Refuses an output format or kept columns that cannot be written. */
status chunk_check_settings(const struct settings *settings, bool scores);
/* The host memory that the current row takes in a chunk, at most. */
int64_t chunk_row_bytes(const struct settings *settings, const struct rows *rows);
/* Reads up to `most` rows. Free the chunk whether or not this fails. */
status chunk_read(struct chunk *chunk, const struct settings *settings, struct rows *rows,
                  const struct encoding *encoding, int64_t first_row, int64_t most);
void chunk_free(struct chunk *chunk);

/* Collective over all ranks. `total` is the rows of the whole file. */
status chunk_predict(struct chunk *chunk, struct session *session, struct stopping *stopping,
                     const struct tokenizer *tokenizer, int64_t total);
status chunk_score(struct chunk *chunk, struct session *session, struct stopping *stopping,
                   int64_t total);
