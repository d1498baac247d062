#include "train/data.h"

#include "base/random.h"

#include <string.h>
#include <xxhash.h>

status train_data_open(struct mixture *data, struct order *order, const struct grid *grid,
                       const struct settings *settings, struct tokenizer *tokenizer) {
    const bool trains =
        settings->train.steps != 0 || settings_task(settings, 0).settings->data.train.paths.count;
    TRY(mixture_open(data, grid, &settings->data, &settings->eval, tokenizer, trains));
    TRY(mixture_draw_subsets(data, grid, (uint64_t)settings->run.seed));
    TRY(mixture_read_tests(data, grid));
    mixture_fit_decoding(data, tokenizer);
    order_create(order, data, &settings->train, (uint64_t)settings->run.seed);
    return OK;
}

uint64_t train_data_scoring_fingerprint(const struct mixture *data,
                                        const struct settings *settings) {
    if (!mixture_has_validation(data)) return 0;
    uint64_t hash = XXH64(settings->eval.best, strlen(settings->eval.best), 0);
    size_t inputs = 0;
    for (const struct task *task = data->tasks; task < data->tasks + data->count; task++) {
        hash = random_bits(hash, dataset_fingerprint(&task->validation.rows));
        if (task->validation.late_rows && !string_ends_with(settings->eval.best, "loss"))
            hash = random_bits(hash, (uint64_t)task->validation.late_rows);
        if (task->validation.choices.count && !string_ends_with(settings->eval.best, "loss"))
            hash = random_bits(hash, dataset_fingerprint(&task->validation.choices));
        inputs += task->validation.input_count;
    }
    if (settings_are_contrastive(settings))
        hash = XXH64(&settings->train.temperature, sizeof settings->train.temperature, hash);
    if (string_ends_with(settings->eval.best, "loss")) return hash;
    return settings_metrics_fingerprint(settings, inputs, hash);
}
