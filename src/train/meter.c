#include "train/meter.h"

#include "base/auto.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

#include <inttypes.h>
#include <math.h>

enum { FIRST_TIMED_GPU_STEP = 20, GPU_STEPS_BETWEEN_TIMINGS = 200 };

void meter_start(struct meter *meter, const struct session *session, int64_t total_steps) {
    *meter = (struct meter){
        .session = session, .total_steps = total_steps, .started_at = clock_seconds()};
}

void meter_begin_step(struct meter *meter) {
    struct backend *backend = meter->session->backend;
    backend->timing = backend->request.kind != BACKEND_CUDA ||
                      meter->steps % GPU_STEPS_BETWEEN_TIMINGS == FIRST_TIMED_GPU_STEP;
    meter->communicated_before = grid_seconds(meter->session->grid);
    meter->step_started_at = clock_seconds();
}

void meter_add_data(struct meter *meter, double seconds) {
    if (meter->session->backend->timing) meter->timed_data_seconds += seconds;
}

double meter_end_step(struct meter *meter) {
    struct backend *backend = meter->session->backend;
    const double seconds = clock_seconds() - meter->step_started_at;
    meter->steps++;
    meter->step_seconds += seconds;
    if (backend->timing) meter->timed_seconds += seconds;
    meter->timed_communication_seconds +=
        grid_seconds(meter->session->grid) - meter->communicated_before;
    backend->timing = false;
    return seconds;
}

void meter_show(struct meter *meter, int64_t step, double loss, double seconds,
                const struct batch *batch) {
    meter->recent.steps++;
    meter->recent.seconds += seconds;
    meter->recent.loss += loss;
    meter->recent.tokens += (double)(batch->source_tokens + batch->target_tokens);
    meter->recent.flops += batch->cost;
    const bool line_is_due = step % meter->session->settings->run.log_every == 0 ||
                             step == meter->total_steps || meter->steps == 1;
    if (!line_is_due && !log_is_terminal()) return;

    const double pace = (clock_seconds() - meter->started_at) / (double)meter->steps;
    AUTO_FREE char *text = string_format(
        "step %" PRId64 "/%" PRId64 "  loss %.4f  %.0f tokens/s  %s left  %.3g TFLOP/s  %s", step,
        meter->total_steps, meter->recent.loss / (double)meter->recent.steps,
        meter->recent.tokens / meter->recent.seconds,
        human_seconds(pace * (double)(meter->total_steps - step)).text,
        meter->recent.flops / meter->recent.seconds / 1e12,
        human_bytes((double)session_peak_bytes(meter->session)).text);
    if (!log_is_terminal() || step == meter->total_steps) {
        log_progress_end();
        log_info("%s", text);
    } else {
        log_progress((double)step / (double)meter->total_steps, "%s", text);
    }
    if (line_is_due) meter->recent = (struct recent_steps){0};
}

#define SECONDS_IN(op) \
    backend->times[offsetof(struct backend_ops, op) / sizeof(void (*)(void))].seconds

void meter_summarize(const struct meter *meter) {
    if (meter->steps == 0) return;
    const struct backend *backend = meter->session->backend;
    const double total = clock_seconds() - meter->started_at;
    const bool was_timed = meter->timed_seconds > 0;
    const double scale = was_timed ? meter->step_seconds / meter->timed_seconds : 0;
    const double optimizer = SECONDS_IN(adamw) + SECONDS_IN(adafactor_sums) +
                             SECONDS_IN(adafactor_moments) + SECONDS_IN(adafactor_step);
    const struct {
        const char *name;
        double seconds;
        bool is_shown;
    } parts[] = {
        {"data", scale * meter->timed_data_seconds, was_timed},
        {"matmuls", scale * SECONDS_IN(multiply), was_timed},
        {"attention", scale * (SECONDS_IN(attend) + SECONDS_IN(attend_backward)), was_timed},
        {"optimizer", scale * optimizer, was_timed},
        {"communication", scale * meter->timed_communication_seconds, was_timed},
        {"steps", was_timed ? 0 : meter->step_seconds, !was_timed},
        {"evaluation", meter->evaluation_seconds, true},
        {"saving", meter->saving_seconds, true},
    };
    log_info("Where this job's %s went, on rank 0:", human_seconds(total).text);
    double rest = total;
    for (size_t i = 0; i <= COUNT_OF(parts); i++) {
        const bool is_rest = i == COUNT_OF(parts);
        if (!is_rest && !parts[i].is_shown) continue;
        const double seconds = is_rest ? fmax(rest, 0) : parts[i].seconds;
        log_info("  %-14s %7s %5.1f%%", is_rest ? "other" : parts[i].name,
                 human_seconds(seconds).text, 100 * seconds / total);
        rest -= seconds;
    }
}
