/* chunk.h: a run of a file's rows, of which a replica holds and tokenizes only its own. */
#pragma once
#include "data/rows/rows.h"

#include <pthread.h>

struct chunk_row {
    int64_t number; /* In the input, from 0. */
    char *source;   /* The first text of data.source. */
    struct range field;
    struct string_list targets, choices, *columns; /* As in struct rows. */
    struct dataset examples; /* What tokenizing made of the row: any number. */
    int64_t first_example;   /* In the chunk's list. */
    bool *truncated_targets; /* From chunk_tokenize_row: for each target. */
    struct buffer record;    /* The row's bytes of the output, once it is processed. */
};

/* Zeroed, it is empty. */
struct chunk {
    struct range all; /* Its rows in the input, over all replicas. */
    /* Row i of `all` is the own row of replica i % replicas. */
    struct chunk_row *rows;
    int64_t row_count;
    size_t column_count;
    struct example *examples; /* Those of the own rows, in order. */
    int64_t example_count;
    struct stats stats;
};

/* Fills row->examples. Called on several threads at once. */
typedef status chunk_tokenizer(const void *context, struct chunk_row *row, struct stats *stats);
/* The usual way: an example for each target, or one of the source alone if there is none. */
void chunk_tokenize_row(struct chunk_row *row, const struct encoding *encoding,
                        struct stats *stats);
void chunk_free(struct chunk *chunk);

/* Reads one chunk at a time on a thread of its own, which calls no MPI. */
struct chunk_reader {
    struct rows *rows;
    chunk_tokenizer *tokenize;
    const void *context;
    int replica, replicas;
    int workers; /* Threads that tokenize. */

    pthread_t thread;
    bool is_reading;
    struct chunk chunk;
    status outcome;
};

/* Starts on the reader's next rows, which are numbered as in `all`. */
void chunk_reader_start(struct chunk_reader *reader, struct range all);
/* Waits for that chunk. Free it whether or not this fails. */
status chunk_reader_take(struct chunk_reader *reader, struct chunk *chunk);
/* Waits for a chunk that was not taken, and drops it. Accepts a zeroed reader. */
void chunk_reader_close(struct chunk_reader *reader);

/* Appends the records of all replicas' rows to `records` on the leader, in the input's order.
 * Collective over all ranks. */
void chunk_gather_records(struct buffer *records, const struct chunk *chunk,
                          const struct grid *grid);
