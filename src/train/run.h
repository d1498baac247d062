/* run.h: the state of a training job, shared by the files that take it from start to end. Every
 * function here that returns a status is collective over all ranks, and fails alike on all. */
#pragma once
#include "base/dir_lock.h"
#include "checkpoint/saver.h"
#include "data/loader.h"
#include "engine/step.h"
#include "infer/evaluation.h"
#include "job/state.h"
#include "report/metrics_log.h"
#include "train/data.h"
#include "train/data_files.h"
#include "train/meter.h"

/* The save that was started last. */
struct saving {
    bool is_in_flight;
    struct train_state state;
    double paused_seconds; /* That training has waited for it. */
};

struct run {
    struct grid *grid;
    struct settings *settings;
    struct model_source model; /* The model at this job's first step. */
    struct mixture data;
    struct order order;
    int64_t total_steps;
    json_t *files; /* The leader's, from data_files_list. */

    struct train_state progress;
    struct train_state saved; /* In the newest checkpoint; its step is -1 when there is none. */
    char *resumed_from;       /* That checkpoint, at the start; or NULL. */
    double saved_at;
    struct saver *saver; /* Made by the first save. */
    struct saving saving;
    bool made_folder;
    int64_t exported_step; /* Of the weights in model/, once run_export has seen to them. */

    struct session session;
    struct stopping stopping;
    struct meter meter;
    struct dir_lock *dir_lock; /* These three are the leader's. */
    struct metrics_log *metrics_log;
    struct exit_hook death_notice;

    const struct batch *batch; /* The next step's, already on its way to the device. */
    struct loader loader;
    char *task_rows; /* Of the step in hand, in a mixture: a JSON object. */
};

/* ---- job.c ---- */

/* Trains to the last step, the end of patience or a stop, resuming where it can. */
status train_job(struct grid *grid, struct settings *settings);

/* ---- start.c and resume.c, which change nothing on disk apart from taking the folder ---- */

/* Takes the folder, then the newest checkpoint or else the model, and the data. */
status run_start(struct run *run);
/* The part of that which follows once `resumed_from` is known. */
status run_resume(struct run *run);
/* Frees all that the run holds; accepts one that is partly made. Collective over all ranks. */
void run_close(struct run *run);

/* ---- origin.c: the model and the files that step 0 started from ---- */

/* Puts their fingerprints into the trainer state of a new run, and a hub model's commit into its
 * settings. */
status run_note_origin(struct run *run);
/* Refuses a resume whose settings name others than those `stored` with the checkpoint did. */
status run_check_origin(struct run *run, const struct settings *stored);
/* The refusal of a resume, because `what`, which the setting `key` gives, has changed. */
status run_refuse_change(const struct run *run, const char *key, const char *what);

/* ---- loop.c ---- */

/* Takes steps, evaluates and saves until the trainer state has an ending. */
status train_loop(struct run *run);

/* ---- scoring.c ---- */

/* Evaluates the present step, records that, and notes whether it is the best. */
status run_evaluate(struct run *run);
/* After a resume that changed what is evaluated, gives the earlier best its new score. */
status run_score_former_best(struct run *run);
/* Scores data.test with the best weights. A restart cuts its objects from the metrics log, since
 * they come after the last checkpoint. */
status run_test(struct run *run);
/* True if the metrics log has scores for the rows of data.test, or there are none. Not collective.
 */
bool run_is_tested(const struct run *run);

/* ---- saving.c ---- */

/* Fails, naming the tensor, if a weight is not finite. */
status run_check_weights(struct run *run);
/* Saves, unless nothing has changed. Only a routine save may still be in flight on return. */
enum save_occasion { SAVE_ROUTINE, SAVE_AT_END, SAVE_AT_STOP };
status run_save(struct run *run, enum save_occasion occasion);
/* Records the save in flight if it has ended, and returns its failure. */
status run_poll_save(struct run *run);
/* Waits for it, and changes no file. This needs no other rank to call it. */
status run_await_save(struct run *run);

/* ---- exporting.c ---- */

/* Writes the best weights, else the last, as model/; and with LoRA, as adapter/ too. */
status run_export(struct run *run);
/* Writes the model cards of those folders again, with the scores that have come since. */
status run_update_cards(const struct run *run);
/* Refuses if model/ holds weights that the run did not write, and so must not replace. */
status run_check_model_folder(const struct run *run);
/* True if model/ holds a whole model. */
bool run_has_model(const struct run *run);

/* ---- manifest.c ---- */

/* Adds this start to run.json and log.txt, and puts the export's run.json into the model's extras.
 * For the leader. */
status run_record_start(struct run *run);

/* ---- recording.c ---- */

/* Writes settings.toml, says that the run is running, and opens the metrics log. */
status run_open_records(struct run *run);
/* Replaces status.json. */
status run_write_state(const struct run *run, const char *name, const char *reason);
/* The same for a failure, from this rank, which is not collective. It is a watchdog_hook. */
void run_write_failure(void *run, status cause);
/* Keeps the batch's rows by task for run_record_step. Call it before the next batch is made. */
void run_note_task_rows(struct run *run);
/* These three add to the log and the metrics log. */
status run_record_step(struct run *run, const struct step_result *result, double rate,
                       const struct batch *batch);
status run_record_scores(const struct run *run, const struct evaluation *evaluation,
                         const char *title);
/* With the predictions too. */
status run_record_evaluation(const struct run *run, const struct evaluation *evaluation);
void run_write_report(const struct run *run);
