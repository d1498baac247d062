/* train_state.h: the trainer state: all that a resume needs, apart from tensors. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum ending { ENDING_NONE, ENDING_COMPLETE, ENDING_PATIENCE };

struct train_state {
    int64_t step;    /* Batches consumed. */
    int64_t updates; /* Those that were applied: the others were not finite. */
    int64_t skipped_in_a_row;
    int64_t epoch, row; /* The data cursor: the next batch starts at this row of this epoch. */

    int64_t evaluated_step; /* The last step whose evaluation is complete, or -1. */
    int64_t best_step;      /* -1 until there has been an evaluation. */
    double best_score;
    double best_loss; /* At the best step. It breaks a tie in the score. */
    int64_t evaluations_since_best;
    int64_t former_best_step; /* The best by an earlier way of scoring, until it is scored again. */

    enum ending ending;    /* Whether training was over at this step. */
    int64_t metrics_bytes; /* The length of metrics.jsonl. */
    int64_t events_bytes;  /* The length of TensorBoard's events. */
    uint64_t train_fingerprint, validation_fingerprint; /* Of the tokenized data. */
    uint64_t base_fingerprint; /* Of the weights under a LoRA adapter; else 0. */
    uint64_t from_fingerprint; /* Of the tensors that model.from gave a run without LoRA; or 0. */
    uint64_t arrays_fingerprint, adapter_fingerprint; /* Of model.arrays and lora.from; or 0. */
    uint64_t run_id;                                  /* A hash of how the run started. */
    uint64_t random_id; /* Tells runs apart that started alike; or 0. */
    int64_t
        notes_exports; /* 0 if release 0.1 began the run, so that its model/ may have no note. */
    double loss_scale; /* Of fp16; 0 if the run has never used it. */
    char hidden_shrinks[2049]; /* Likewise: fp16_scales.steps, a digit for each block. */
    char fp8_scales[6145];     /* For the next step, a character each; empty in other precisions. */
    char origin[512];          /* The model that step 0 started from. */
    char hub_commit[48];       /* Its commit, if it came from the hub. */
};

/* A member of struct train_state. A new member needs a row in train_state.c, and a default for the
 * checkpoints that lack it. */
struct train_state_field {
    const char *name;
    enum {
        TRAIN_STATE_INTEGER,
        TRAIN_STATE_REAL,
        TRAIN_STATE_FINGERPRINT,
        TRAIN_STATE_ENDING,
        TRAIN_STATE_TEXT
    } kind;
    size_t offset, size;
};

extern const struct train_state_field train_state_fields[]; /* A NULL name ends the list. */
/* The state of a run that has done nothing. */
struct train_state train_state_defaults(void);
/* "none", "complete" or "patience", and back. */
const char *train_state_ending_name(enum ending ending);
bool train_state_parse_ending(enum ending *out, const char *name);
