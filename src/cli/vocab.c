/* vocab.c: trains a SentencePiece vocabulary on the training data of input files. */
#include "cli/commands.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/random.h"
#include "data/rows/rows.h"
#include "data/validation.h"
#include "tokenizer/trainer.h"

#include <inttypes.h>
#include <string.h>

enum {
    SENTINELS = 100,
    USUAL_PIECES = 32000,
    FIXED_PIECES = 3 + 256, /* Pad, end and unknown, and the bytes. */
    /* The trainer's memory is some 20 times its text. */
    MOST_LINES = 1 << 20,
    LONGEST_LINE = 256,
};

/* A uniform sample of the lines, the same in every run. */
struct sample {
    struct string_list lines;
    uint64_t seen;
};

static void add_line(struct sample *sample, const char *text, size_t size) {
    const uint64_t seen = sample->seen++;
    const uint64_t place = seen < MOST_LINES ? seen : random_bits(0, seen) % sample->seen;
    if (place >= MOST_LINES) return;
    if (place == sample->lines.count) string_list_add(&sample->lines, "");
    free(sample->lines.items[place]);
    sample->lines.items[place] = string_format("%.*s", (int)size, text);
}

/* A long line is cut at a space, or else between characters. */
static void add_text(struct sample *sample, const char *text) {
    static const char breaks[] = "\r\n\t";
    while (*(text += strspn(text, " \r\n\t"))) {
        size_t size = 0;
        while (size < LONGEST_LINE && text[size] && !strchr(breaks, text[size])) size++;
        const char *space = size == LONGEST_LINE ? memrchr(text, ' ', size) : NULL;
        if (space) size = (size_t)(space - text);
        while ((text[size] & 0xC0) == 0x80) size++;
        add_line(sample, text, size);
        text += size;
    }
}

static status add_task(struct sample *sample, const struct data_settings *data) {
    struct row_format format = row_format_of(data);
    format.setting = "data.train";
    AUTO(rows_close) struct rows rows = {0};
    const bool has_targets = data->objective == OBJECTIVE_SUPERVISED || format.negatives;
    TRY(rows_open(&rows, format, &data->train, has_targets, NULL, 0));
    if (data->source_prefix) add_text(sample, data->source_prefix);
    for (bool more;;) {
        TRY(rows_next(&rows, &more));
        if (!more) return OK;
        add_text(sample, rows.sources.items[0]);
        for (size_t i = 0; has_targets && i <= data->negatives.count; i++)
            add_text(sample, rows.targets.items[i]);
    }
}

static status add_input(struct sample *sample, const struct settings *settings) {
    const uint64_t before = sample->seen;
    for (size_t i = 0; i < settings_task_count(settings); i++) {
        const struct data_settings *data = &settings_task(settings, i).settings->data;
        if (data->train.paths.count) TRY(add_task(sample, data));
    }
    if (sample->seen > before) return OK;
    return settings_refuse(settings, "data.train",
                           "a vocabulary is trained on data.train, which gives no text here.");
}

static status add_other_input(struct sample *sample, const char *input) {
    struct settings *settings = NULL;
    status result = settings_load(&settings, input, NULL, 0);
    if (result.code == STATUS_OK) result = add_input(sample, settings);
    settings_free(settings);
    return result;
}

static void keep_model(void *buffer, const char *model, size_t size) {
    buffer_append(buffer, model, size);
}

static status check_output(const struct settings *settings, const char *path) {
    if (!path || !string_ends_with(path, ".model"))
        return settings_refuse(
            settings, "model.tokenizer",
            "`t5mpi vocab` writes the file that model.tokenizer names. Set it to "
            "a new one that ends in .model, such as \"spiece.model\".");
    if (!path_exists(path)) return OK;
    return settings_refuse(settings, "model.tokenizer",
                           "%s exists, and a model may depend on it. Name another file, or remove "
                           "that one.",
                           path);
}

static status train(const struct settings *settings, const struct string_list *inputs) {
    const char *path = settings->model.tokenizer;
    const int64_t rows = settings->model.vocab_size;
    const int64_t pieces = rows == SETTING_UNSET ? USUAL_PIECES : rows - SENTINELS;
    TRY(check_output(settings, path));
    struct sample sample = {0};
    status result = add_input(&sample, settings);
    for (size_t i = 1; i < inputs->count && result.code == STATUS_OK; i++)
        result = add_other_input(&sample, inputs->items[i]);
    AUTO(string_list_free) struct string_list lines = sample.lines;
    TRY(result);

    log_info("Training up to %" PRId64 " pieces on %zu of %" PRIu64 " lines.", pieces, lines.count,
             sample.seen);
    AUTO(buffer_free) struct buffer model = {0};
    char why[512] = "";
    if (pieces <= FIXED_PIECES ||
        !trainer_run(lines.items, lines.count, pieces, keep_model, &model, why, sizeof why))
        return settings_refuse(settings, "model.vocab_size",
                               "no vocabulary of %" PRId64 " pieces could be trained. %s\n"
                               "model.vocab_size must hold %d sentinels, %d fixed pieces and every "
                               "character of the data.",
                               pieces, why, SENTINELS, FIXED_PIECES);
    TRY(file_replace(path, model.bytes, model.size));
    struct tokenizer *written = NULL;
    TRY(tokenizer_open(&written, path));
    log_info("Wrote %s. With its sentinels, it needs model.vocab_size = %d.", path,
             tokenizer_size(written));
    tokenizer_close(written);
    return OK;
}

status command_vocab(const struct invocation *call) {
    return grid_is_leader(call->grid) ? train(call->settings, &call->arguments.words) : OK;
}
