/* stream.h: turns the rows of predict.input into the records of predict.output, in bounded memory.
 *
 * It reads and tokenizes the next chunk in the background, writes the records in the input's order,
 * and goes on where a stopped or killed job left off. A command brings a table of methods. */
#pragma once
#include "infer/chunk.h"
#include "infer/inference.h"
#include "infer/partial_output.h"
#include "weights/selection.h"

struct stream;

/* In the order of their calls. Those marked optional may be NULL. */
struct stream_methods {
    const char *command;
    const char *verb; /* For the progress bar. */
    /* A file in the run's folder, in place of predict.output's own default; or NULL. */
    const char *default_output;
    enum settings_use use;

    /* Refuses settings that cannot work, and may change what is read. Not collective. */
    status (*check)(struct stream *stream);
    /* Optional. Sees every row once, before the model is opened. Not collective. */
    status (*scan)(struct stream *stream, const struct rows *row);
    /* The model's source is open. Sets basis.settings and `requirements`, and may change `encoding`
     * and `replica_rows`. Collective over all ranks. */
    status (*prepare)(struct stream *stream, struct requirements *requirements);
    /* Optional, for an output whose records fill a place inside it. Unless partial_output has a
     * note, makes its file, and sets note.bytes to that place. On the leader only. */
    status (*lay_out)(struct stream *stream);
    /* Optional, in place of `replica_rows`: the row after the chunk that starts at `first`. */
    int64_t (*chunk_end)(const struct stream *stream, int64_t first);
    /* Optional, in place of chunk_tokenize_row. Runs on other threads, several at once. */
    status (*tokenize)(const struct stream *stream, struct chunk_row *row, struct stats *stats);
    /* Writes the record of each own row, and adds to `truncated` what this replica has cut. Row 0's
     * record starts with the file's header. Collective over all ranks. */
    status (*process)(struct stream *stream, struct chunk *chunk, int64_t *truncated);
    /* Optional, in place of partial_output_complete: all records are in partial_output's file. On
     * the leader only. */
    status (*complete)(struct stream *stream);
    /* Optional. Has the last word, once the output is in place. On the leader only. */
    void (*report)(const struct stream *stream);
};

/* Set the first four, and zero the rest. */
struct stream {
    const struct stream_methods *methods;
    void *context; /* The methods' own. */
    struct grid *grid;
    struct settings *settings;

    /* What is read of each row. At first: data.source, and the columns of predict.keep. */
    struct row_format format;
    bool reads_targets;
    const struct string_list *columns;
    bool has_default_output;

    /* From the scan. */
    int64_t total, targets;
    int64_t most_choices, choice_bytes; /* Of a row that has its own, at most. */
    int64_t row_bytes, all_bytes; /* The host memory of the largest row, and of all, at most. */
    struct partial_output_basis basis;

    struct selection selection;
    struct encoding encoding;
    int64_t replica_rows; /* In a chunk. All replicas' records must stay below 2 GiB. */
    struct session session;
    struct stopping stopping;
    struct partial_output partial_output; /* The leader's. */

    struct rows rows;
    struct chunk_reader reader;
    int64_t done;
    struct stats stats; /* Of this job's own rows; for `report`, of all replicas'. */
    bool knows_weights; /* Hashing them takes a pass, which a short job never needs. */
};

/* Does it all, and releases the stream. `weights` is the value of --weights, or NULL. Collective
 * over all ranks. */
status stream_run(struct stream *stream, const char *weights);
/* Only checks the settings and scans the input. Collective over all ranks. */
status stream_check(struct stream *stream);

/* ---- The parts, for a job whose rows come from elsewhere. All but the first are collective ----
 */

/* Sets `reader` up on `rows`, once the session is open. */
void stream_open_reader(struct stream *stream);
/* Gives the leader the chunk's records. `truncated` starts at 0, and counts for all replicas. */
status stream_process(struct stream *stream, struct chunk *chunk, struct buffer *records,
                      int64_t *truncated);
/* Adds the other replicas' statistics to the leader's. */
void stream_gather_stats(struct stream *stream);
void stream_close(struct stream *stream);

static inline struct task_progress stream_progress(const struct stream *stream) {
    return (struct task_progress){stream->methods->verb, stream->done, stream->total};
}
