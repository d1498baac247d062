/* session.h: a model on this rank's device, with all the memory that a command will need. */
#pragma once
#include "model/decoder.h"
#include "optim/optimizer.h"
#include "store/source.h"

/* The size of each kind of work. Zeros mean none of that kind. */
struct session_plan {
    struct batch_bounds training, measuring;
    int32_t decoding;     /* The longest source. */
    int64_t decoded_rows; /* At most, at once: a small file needs few slots. */
};

struct session {
    struct grid *grid;
    struct settings *settings;
    struct backend *backend;
    struct params *params;

    struct model *trainer;
    struct batcher *training_batches;
    struct optimizer *optimizer;
    tensor totals, host_totals; /* fp64 [1, TOTAL_COUNT]: the sums of a step's losses. */
    int64_t dropped_tokens;     /* By this replica's Switch layers, in the step in hand. */
    double loss_scale;          /* 1, unless the compute type is fp16. */

    struct model *reader; /* For measuring and decoding. */
    struct batcher *measuring_batches;
    int64_t measured_rows; /* At once. */
    tensor host_losses;
    struct decoder *decoder;

    struct arenas arenas;
};

/* Returns the ranks per replica for a job of `ranks`, or refuses grid.model. Not collective. */
status session_model_ranks(int *out, const struct settings *settings,
                           const struct architecture *architecture, int ranks);

/* A batch, by train.batch_size or train.batch_tokens, of at most `rows` that may all be the
 * `longest`. */
struct batch_bounds session_batch_of(const struct settings *settings, int64_t rows,
                                     struct lengths longest);

/* The rest are collective over all ranks. Close the session whether or not they fail. */
/* Arranges the grid and takes a device, for a zeroed session. */
status session_connect(struct session *session, struct grid *grid, struct settings *settings,
                       const struct architecture *architecture);
/* Connects if that is still to do, takes memory, and loads the source's weights. */
status session_open(struct session *session, struct grid *grid, struct settings *settings,
                    const struct source *source, struct session_plan plan);
/* Accepts a zeroed session. */
void session_close(struct session *session);
/* The most memory in use on this rank: its tensors on a GPU, or the whole process on the CPU. */
size_t session_peak_bytes(const struct session *session);
