/* session.h: a model on this rank's device, with all the memory that a command will need. */
#pragma once
#include "model/decoder.h"
#include "optim/optimizer.h"
#include "store/source.h"

/* The longest rows of each kind of work. A source length of 0 means none of that kind. */
struct session_plan {
    struct lengths training, measuring;
    int32_t decoding;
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
    tensor totals, host_totals; /* fp64 [1, LOSS_COUNT]: the sums of a step's losses. */

    struct model *reader; /* For measuring and decoding. */
    struct batcher *measuring_batches;
    tensor host_losses;
    struct decoder *decoder;

    struct arenas arenas;
};

/* Returns the ranks per replica for a job of `ranks`, or refuses grid.model. Not collective. */
status session_model_ranks(int *out, const struct settings *settings,
                           const struct architecture *architecture, int ranks);

/* The rest are collective over all ranks. */
/* Arranges the grid, takes a device and memory, and loads the source's weights. Close the session
 * whether or not this fails. */
status session_open(struct session *session, struct grid *grid, struct settings *settings,
                    const struct source *source, struct session_plan plan);
/* Accepts a zeroed session. */
void session_close(struct session *session);
/* The most memory in use on this rank: its tensors on a GPU, or the whole process on the CPU. */
size_t session_peak_bytes(const struct session *session);
