/* run.h: the state of a training job, shared by the files that take it from start to end. Every
 * function here is collective over all ranks, and fails alike on all. */
#pragma once
#include "data/order.h"
#include "run/evaluation.h"
#include "run/journal.h"
#include "run/meter.h"
#include "store/ownership.h"

struct run {
    struct grid *grid;
    struct settings *settings;
    struct source source; /* The model at this job's first step. */
    struct mixture data;
    struct order order;
    int64_t total_steps;

    struct progress progress;
    struct progress saved; /* In the newest checkpoint; its step is -1 when there is none. */
    char *resumed_from;    /* That checkpoint, at the start; or NULL. */
    double saved_at;
    bool made_folder;

    struct session session;
    struct stopping stopping;
    struct meter meter;
    struct ownership *ownership; /* These two are the leader's. */
    struct journal *journal;

    const struct batch *batch; /* The next step's, already on its way to the device. */
    struct cursor after_batch;
    struct buffer task_rows; /* Of the step in hand, in a mixture: a JSON object. */
};

/* start.c. It changes nothing on disk, apart from taking the folder. */
/* Opens the data with the source's tokenizer, and counts the steps. Only a run of no steps may name
 * no training data. */
status run_open_data(struct run *run);
/* Takes the folder, then the newest checkpoint or else the model, and the data. */
status run_start(struct run *run);
/* Says which tensors come from where, and which learn, unless there is nothing to tell. */
void run_log_tensors(const struct run *run);
/* Frees all that the run holds; accepts one that is partly made. */
void run_close(struct run *run);

/* saving.c */
status run_write_settings(const struct run *run);
/* Replaces status.json. */
status run_write_state(const struct run *run, const char *name, const char *reason);
/* Fails, naming the tensor, if a weight is not finite. */
status run_check_weights(struct run *run);
status run_save_if_changed(struct run *run);
/* True if model/ holds a whole model. Not collective. */
bool run_has_model(const struct run *run);
/* Writes the best weights, else the last, as model/; and with LoRA, as adapter/ too. */
status run_export(struct run *run);

/* train.c */
/* Trains to the last step, the end of patience or a stop, resuming where it can. */
status train_run(struct grid *grid, struct settings *settings);
