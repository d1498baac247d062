/* export.c: writes a Hugging Face folder, with each rank's stretch of the weights in parallel. */
#include "weights/hf/folder.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/stop.h"
#include "base/writeback.h"
#include "io/tensors/safetensors.h"
#include "io/tensors/shard_index.h"
#include "model/parameters.h"
#include "weights/hf/extras.h"
#include "weights/hf/staging.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    VALUES_AT_ONCE = 1 << 20,
    /* No two ranks write to one page, which clients of a network file system cache apart. */
    RANGE_ALIGNMENT = 64 << 10,
};

/* A file of consecutive tensors. A model that needs only one has no index. */
struct shard {
    char *path; /* While it is staged. */
    struct range tensors;
    struct buffer header;
    int64_t file_size;
};

struct writer {
    const char *path;
    struct export_note note;
    struct staging *staging; /* The leader's. */
    struct weight_reader *weights;
    const struct tokenizer *tokenizer;
    const char *extras;
    struct architecture architecture; /* As exported. */
    bool copies_head;                 /* From the embedding. */
    double head_scale;
    struct params *params;
    struct stored_tensor *tensors; /* One for each parameter, then any copies of the embedding. */
    int tensor_count;
    struct shard *shards;
    int shard_count;
    int64_t total_size; /* Of their files. */
};

/* transformers 5 leaves these random in an untied Switch model, unless its files have them. */
static char *const embedding_copies[] = {ENCODER_EMBEDDING_NAME, DECODER_EMBEDDING_NAME};

static struct param *param_of(const struct writer *writer, enum layer_kind kind) {
    const struct layer_spec *layer = writer->params->layers.items;
    while (layer->kind != kind) layer++;
    return params_unit(writer->params, layer)->weights->params;
}

/* The parameter that a tensor is, or is a copy of. */
static struct param *origin_of(const struct writer *writer, int index) {
    return index < writer->params->count ? &writer->params->items[index]
                                         : param_of(writer, LAYER_EMBEDDING);
}

/* transformers 4 has one key for tying and scaling, and version 5 never scales an mT5. So the odd
 * cases get a head of their own. */
static void plan_tensors(struct writer *writer, const struct architecture *source,
                         enum dtype type) {
    const bool is_tied =
        source->tied && source->scales_output && source->family->logit_scaling != SCALING_NEVER;
    writer->architecture = *source;
    writer->architecture.tied = writer->architecture.scales_output = is_tied;
    writer->copies_head = source->tied && !is_tied;
    writer->head_scale = source->scales_output && !is_tied ? 1 / sqrt(source->d_model) : 1;

    writer->params = params_whole(&writer->architecture, NULL);
    const int count = writer->params->count;
    const bool has_copies = source->family->copies_embedding && !is_tied;
    writer->tensor_count = count + (source->has_decoder_embedding ? 1
                                    : has_copies                  ? (int)COUNT_OF(embedding_copies)
                                                                  : 0);
    writer->tensors = memory_new((size_t)writer->tensor_count, sizeof *writer->tensors);
    for (int i = 0; i < writer->tensor_count; i++) {
        struct param *param = origin_of(writer, i);
        writer->tensors[i] = (struct stored_tensor){
            .name = i < count ? param->name : embedding_copies[i - count],
            .type = type,
            .dimensions = param->is_vector ? 1 : 2,
            .shape = {param->is_vector ? param->cols : param->rows, param->cols},
        };
        stored_pack(&writer->tensors[i], false);
    }
}

static void plan_shards(struct writer *writer, int64_t shard_bytes) {
    writer->shards = memory_new((size_t)writer->tensor_count, sizeof *writer->shards);
    int64_t free_bytes = -1;
    for (int i = 0; i < writer->tensor_count; free_bytes -= writer->tensors[i++].size) {
        if (writer->tensors[i].size > free_bytes) {
            writer->shards[writer->shard_count++].tensors.first = i;
            free_bytes = shard_bytes;
        }
        writer->shards[writer->shard_count - 1].tensors.count++;
    }
    for (int i = 0; i < writer->shard_count; i++) {
        struct shard *shard = &writer->shards[i];
        AUTO_FREE char *name = writer->shard_count == 1
                                   ? string_copy(STAGING_FOLDER "/" WEIGHTS_FILE)
                                   : string_format(STAGING_FOLDER "/model-%05d-of-%05d.safetensors",
                                                   i + 1, writer->shard_count);
        shard->path = path_join(writer->path, name);
        shard->file_size = safetensors_write_header(
            &shard->header, writer->tensors + shard->tensors.first, (size_t)shard->tensors.count);
        writer->total_size += shard->file_size;
    }
}

/* ---- The leader stages the small files, and makes room for the weights. ---- */

static status stage_tokenizer(struct writer *writer) {
    size_t count;
    const struct tokenizer_file *files = tokenizer_files(writer->tokenizer, &count);
    for (size_t i = 0; i < count; i++)
        TRY(staging_add(writer->staging, files[i].name, &files[i].contents));
    return OK;
}

/* Takes over `document`. */
static status stage_json(struct writer *writer, const char *name, json_t *document) {
    AUTO_FREE char *dumped = json_dumps(document, JSON_INDENT(2));
    AUTO(buffer_free) struct buffer text = {0};
    buffer_printf(&text, "%s\n", dumped);
    const status result = staging_add(writer->staging, name, &text);
    json_decref(document);
    return result;
}

static status stage_configs(struct writer *writer) {
    const struct architecture *a = &writer->architecture;
    AUTO(buffer_free) struct buffer generation = {0}, config = {0};
    extras_write_generation(&generation, writer->extras, a);
    extras_write_config(&config, writer->extras, a);
    TRY(staging_add(writer->staging, GENERATION_FILE, &generation));
    return staging_add(writer->staging, "config.json", &config);
}

static status stage_index(struct writer *writer) {
    json_t *map = json_object();
    json_int_t bytes = 0;
    for (const struct shard *s = writer->shards; s < writer->shards + writer->shard_count; s++)
        for (int64_t i = s->tensors.first; i < s->tensors.first + s->tensors.count; i++) {
            json_object_set_new(map, writer->tensors[i].name, json_string(path_name(s->path)));
            bytes += writer->tensors[i].size;
        }
    return stage_json(writer, WEIGHTS_INDEX_FILE,
                      json_pack("{so s{sI}}", "weight_map", map, "metadata", "total_size", bytes));
}

static status stage_shard(struct writer *writer, const struct shard *shard) {
    TRY(staging_add(writer->staging, path_name(shard->path), &shard->header));
    AUTO_CLOSE const int descriptor = open(shard->path, O_WRONLY | O_CLOEXEC);
    if (descriptor < 0) return fail_errno("%s: cannot write it", shard->path);
    const bool has_room = fallocate(descriptor, 0, 0, shard->file_size) == 0 ||
                          (errno != ENOSPC && errno != EDQUOT && errno != EFBIG);
    if (has_room) return OK;
    return fail_errno("%s: there is no room for the model's %s", writer->path,
                      human_bytes((double)writer->total_size).text);
}

static status prepare(struct writer *writer) {
    if (writer->shard_count > MOST_SHARDS)
        return fail(STATUS_BAD_INPUT,
                    "%s: the model would take %d shards, and the limit is %d. Raise --shard-size.",
                    writer->path, writer->shard_count, MOST_SHARDS);
    TRY(staging_open(&writer->staging, writer->path, writer->note));
    TRY(stage_tokenizer(writer));
    /* Before its shards, so that after a kill it tells the next export which files to remove. */
    if (writer->shard_count > 1) TRY(stage_index(writer));
    for (int i = 0; i < writer->shard_count; i++) TRY(stage_shard(writer, &writer->shards[i]));
    return stage_configs(writer);
}

/* ---- Each rank fills in one stretch of the shards, taken end to end. ---- */

static status read_rows(const struct writer *writer, tensor host, int index, int64_t first_row) {
    struct weight_reader *weights = writer->weights;
    const struct block block = {{first_row, host.rows}, {0, host.cols}};
    const struct param *param = origin_of(writer, index);
    const bool is_head = param == param_of(writer, LAYER_LM_HEAD);
    if (is_head && writer->copies_head) param = param_of(writer, LAYER_EMBEDDING);
    if (!is_head || writer->head_scale == 1) return weights->read(weights, host, param, block);

    AUTO_FREE double *values = memory_new((size_t)tensor_count(host), sizeof *values);
    const tensor exact = tensor_of(values, DTYPE_F64, host.rows, host.cols);
    TRY(weights->read(weights, exact, param, block));
    for (int64_t i = 0; i < tensor_count(exact); i++) values[i] *= writer->head_scale;
    tensor_convert(host, exact);
    return OK;
}

static status check_finite(const struct writer *writer, tensor host, int index) {
    if (tensor_is_finite(host)) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: not written, because %s has values that are not finite in %s.\nThe model has "
                "diverged or is damaged. Export an earlier checkpoint.",
                writer->path, writer->tensors[index].name, dtype_name(host.type));
}

/* Writes the bytes of one tensor that fall in `range` of the file. */
static status write_tensor(const struct writer *writer, int descriptor, const char *path, int index,
                           struct range range) {
    const struct stored_tensor *stored = &writer->tensors[index];
    const int64_t cols = origin_of(writer, index)->cols;
    const int64_t row_bytes = cols * (int64_t)dtype_size(stored->type);
    const int64_t end = min_of(range.first + range.count - stored->offset, stored->size);
    int64_t at = max_of(range.first - stored->offset, 0);
    if (at >= end) return OK;

    const int64_t rows_at_once = divide_up(VALUES_AT_ONCE, cols);
    AUTO_FREE char *bytes = memory_new((size_t)min_of(rows_at_once * row_bytes, stored->size), 1);
    while (at < end) {
        const int64_t row = at / row_bytes;
        const int64_t rows = min_of(rows_at_once, divide_up(end, row_bytes) - row);
        const int64_t until = min_of((row + rows) * row_bytes, end);
        const tensor host = tensor_of(bytes, stored->type, rows, cols);
        TRY(stop_check());
        TRY(read_rows(writer, host, index, row));
        TRY(check_finite(writer, host, index));
        TRY(file_write_at(descriptor, bytes + at % row_bytes, (size_t)(until - at),
                          stored->offset + at, path));
        writeback_start(descriptor, until - at, stored->offset + at);
        at = until;
    }
    return OK;
}

static status write_shard(const struct writer *writer, const struct shard *shard,
                          struct range range, int rank) {
    path_await(shard->path);
    AUTO_CLOSE const int descriptor = open(shard->path, O_WRONLY | O_CLOEXEC);
    if (descriptor < 0)
        return fail_errno("%s: rank %d cannot open this folder, which all nodes must share",
                          writer->path, rank);
    for (int i = 0; i < shard->tensors.count; i++)
        TRY(write_tensor(writer, descriptor, shard->path, (int)shard->tensors.first + i, range));
    return fsync(descriptor) == 0 ? OK : fail_errno("%s: cannot write it", shard->path);
}

static status write_range(const struct writer *writer, int ranks, int rank) {
    const struct shard *end = writer->shards + writer->shard_count;
    int64_t total = 0;
    for (const struct shard *shard = writer->shards; shard < end; shard++)
        total += divide_up(shard->file_size, RANGE_ALIGNMENT);
    const struct range units = range_share(total, ranks, rank);
    /* It counts from the start of the shard in hand. */
    struct range range = {units.first * RANGE_ALIGNMENT, units.count * RANGE_ALIGNMENT};
    for (const struct shard *shard = writer->shards; shard < end; shard++) {
        if (max_of(range.first, 0) < min_of(range.first + range.count, shard->file_size))
            TRY(write_shard(writer, shard, range, rank));
        range.first -= round_up(shard->file_size, RANGE_ALIGNMENT);
    }
    return OK;
}

static status write_folder(struct writer *writer, const struct grid *grid) {
    TRY(ON_LEADER(grid, prepare(writer)));
    TRY(grid_agree(grid,
                   write_range(writer, grid_size(grid, GRID_ALL), grid_rank(grid, GRID_ALL))));
    return ON_LEADER(grid, staging_publish(writer->staging));
}

status folder_export(const struct grid *grid, const char *path, struct weight_reader *weights,
                     const struct architecture *architecture, const struct tokenizer *tokenizer,
                     const char *extras, enum dtype type, int64_t shard_bytes,
                     struct export_note note) {
    struct writer writer = {
        .path = path, .note = note, .weights = weights, .tokenizer = tokenizer, .extras = extras};
    plan_tensors(&writer, architecture, type);
    plan_shards(&writer, shard_bytes);
    const status result = write_folder(&writer, grid);
    staging_close(writer.staging);
    for (int i = 0; i < writer.shard_count; i++) {
        buffer_free(&writer.shards[i].header);
        free(writer.shards[i].path);
    }
    free(writer.shards);
    free(writer.tensors);
    params_destroy(writer.params);
    return result;
}
