/* export.c: writes a Hugging Face folder, with each rank's stretch of the weights in parallel. */
#include "weights/hf/folder.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/large_file.h"
#include "base/memory.h"
#include "base/stop.h"
#include "io/tensors/safetensors.h"
#include "io/tensors/shard_index.h"
#include "model/parameters.h"
#include "weights/hf/card_file.h"
#include "weights/hf/extras.h"
#include "weights/hf/manifest_file.h"
#include "weights/hf/modules.h"
#include "weights/hf/passed_through.h"

#include <fcntl.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { VALUES_AT_ONCE = 1 << 20 };

/* A file of consecutive tensors. A model that needs only one has no index. */
struct shard {
    char *name; /* In the model's folder. */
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
    const struct buffer *card;
    struct architecture architecture;  /* As exported. */
    bool copies_head, copies_decoders; /* From the embedding. */
    double head_scale;
    struct params *params;
    struct passed_through passed;
    /* One for each parameter, then any copies of the embedding, and last those passed through. */
    struct stored_tensor *tensors;
    int tensor_count;
    struct shard *shards; /* The transformer's, and then a file for each dense module. */
    int shard_count, dense_count;
    int64_t stripe_bytes;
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

/* For T5, transformers 4 has one key for tying and scaling, and version 5 never scales an mT5. So
 * the odd cases get a head of their own. In T5Gemma 2, that key also parts the two embeddings. */
static void plan_tensors(struct writer *writer, const struct architecture *source,
                         enum dtype type) {
    const bool is_like_t5 = architecture_has_shared_module(source);
    const bool may_tie =
        !is_like_t5 || (source->scales_output && source->family->logit_scaling != SCALING_NEVER);
    const bool is_tied = source->is_encoder || (source->tied && may_tie);
    writer->architecture = *source;
    writer->architecture.has_decoder_embedding &= !source->is_encoder;
    writer->copies_decoders = !is_like_t5 && !is_tied && !source->has_decoder_embedding;
    writer->architecture.has_decoder_embedding |= writer->copies_decoders;
    writer->architecture.tied = writer->architecture.scales_output = is_tied;
    writer->copies_head = source->tied && !is_tied;
    writer->head_scale = source->scales_output && !is_tied ? 1 / sqrt(source->d_model) : 1;

    writer->params = params_whole(&writer->architecture, NULL);
    const int count = writer->params->count;
    const bool has_copies = source->family->copies_embedding && !is_tied;
    const int own_count = count + (writer->architecture.has_decoder_embedding && is_like_t5 ? 1
                                   : has_copies ? (int)COUNT_OF(embedding_copies)
                                                : 0);
    writer->tensor_count = own_count + writer->passed.count;
    writer->tensors = memory_new((size_t)writer->tensor_count, sizeof *writer->tensors);
    for (int i = own_count; i < writer->tensor_count; i++) {
        writer->tensors[i] = *writer->passed.tensors[i - own_count];
        writer->tensors[i].type = type;
        stored_pack(&writer->tensors[i], false);
    }
    for (int i = 0; i < own_count; i++) {
        struct param *param = origin_of(writer, i);
        const size_t folder = param->layer->kind == LAYER_DENSE ? strlen(param->layer->prefix) : 0;
        writer->tensors[i] = (struct stored_tensor){
            .name = i < count ? param->name + folder : embedding_copies[i - count],
            .type = type,
            .dimensions = param->is_vector ? 1 : 2,
            .shape = {param->is_vector ? param->cols : param->rows, param->cols},
        };
        stored_pack(&writer->tensors[i], false);
    }
}

static char *shard_name(const struct writer *writer, int index) {
    const struct layer_spec *layer =
        origin_of(writer, (int)writer->shards[index].tensors.first)->layer;
    const int count = writer->shard_count - writer->dense_count;
    if (index >= count)
        return path_join(embedder_module_folder(&writer->architecture.embedder, layer->block).text,
                         WEIGHTS_FILE);
    return count == 1 ? string_copy(WEIGHTS_FILE)
                      : string_format("model-%05d-of-%05d.safetensors", index + 1, count);
}

static void plan_shards(struct writer *writer, int64_t shard_bytes) {
    writer->shards = memory_new((size_t)writer->tensor_count, sizeof *writer->shards);
    int64_t free_bytes = -1;
    for (int i = 0; i < writer->tensor_count; free_bytes -= writer->tensors[i++].size) {
        const struct param *param = origin_of(writer, i);
        const bool is_dense = param->layer->kind == LAYER_DENSE;
        if (is_dense ? param->part != PART_BIAS : writer->tensors[i].size > free_bytes) {
            writer->dense_count += is_dense;
            writer->shards[writer->shard_count++].tensors.first = i;
            free_bytes = shard_bytes;
        }
        writer->shards[writer->shard_count - 1].tensors.count++;
    }
    for (int i = 0; i < writer->shard_count; i++) {
        struct shard *shard = &writer->shards[i];
        shard->name = shard_name(writer, i);
        AUTO_FREE char *staged = path_join(writer->path, STAGING_FOLDER);
        shard->path = path_join(staged, shard->name);
        shard->file_size = safetensors_write_header(
            &shard->header, writer->tensors + shard->tensors.first, (size_t)shard->tensors.count);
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
    struct architecture a = writer->architecture;
    a.embedder = (struct embedder){0}; /* It has files of its own. */
    AUTO(buffer_free) struct buffer generation = {0}, config = {0};
    extras_write_generation(&generation, writer->extras, &a);
    extras_write_config(&config, writer->extras, &a);
    if (!a.is_encoder) TRY(staging_add(writer->staging, GENERATION_FILE, &generation));
    return staging_add(writer->staging, "config.json", &config);
}

static status stage_index(struct writer *writer) {
    json_t *map = json_object();
    json_int_t bytes = 0;
    const struct shard *end = writer->shards + writer->shard_count - writer->dense_count;
    for (const struct shard *s = writer->shards; s < end; s++)
        for (int64_t i = s->tensors.first; i < s->tensors.first + s->tensors.count; i++) {
            json_object_set_new(map, writer->tensors[i].name, json_string(s->name));
            bytes += writer->tensors[i].size;
        }
    return stage_json(writer, WEIGHTS_INDEX_FILE,
                      json_pack("{so s{sI}}", "weight_map", map, "metadata", "total_size", bytes));
}

static status stage_shard(struct writer *writer, const struct shard *shard, int ranks) {
    staging_expect(writer->staging, shard->name);
    AUTO_CLOSE int descriptor = -1;
    TRY(large_file_create(&descriptor, shard->path, shard->file_size, ranks, writer->path));
    writer->stripe_bytes = large_file_stripe_bytes(descriptor);
    return fsync(descriptor) == 0 ? OK : fail_errno("%s: cannot write it", shard->path);
}

static status prepare(struct writer *writer, int ranks) {
    if (writer->shard_count > MOST_SHARDS)
        return fail(STATUS_BAD_INPUT,
                    "%s: the model would take %d shards, and the limit is %d. Raise --shard-size.",
                    writer->path, writer->shard_count, MOST_SHARDS);
    TRY(staging_open(&writer->staging, writer->path, writer->note));
    TRY(stage_tokenizer(writer));
    if (card_file_may_replace(writer->path))
        TRY(staging_add(writer->staging, CARD_FILE, writer->card));
    TRY(manifest_file_stage(writer->staging, writer->path, writer->extras));
    /* Before its shards, so that after a kill it tells the next export which files to remove. */
    if (writer->shard_count - writer->dense_count > 1) TRY(stage_index(writer));
    if (writer->architecture.embedder.pooling_count)
        TRY(modules_stage(writer->staging, &writer->architecture, writer->extras));
    for (int i = 0; i < writer->shard_count; i++)
        TRY(stage_shard(writer, &writer->shards[i], ranks));
    return stage_configs(writer);
}

/* ---- Each rank fills in one stretch of the shards, taken end to end. ---- */

static status read_rows(const struct writer *writer, tensor host, int index, int64_t first_row) {
    struct weight_reader *weights = writer->weights;
    const struct block block = {{first_row, host.rows}, {0, host.cols}};
    const int passed = index - (writer->tensor_count - writer->passed.count);
    if (passed >= 0) return passed_through_read(host, writer->passed.tensors[passed], block);
    const struct param *param = origin_of(writer, index);
    if (writer->copies_decoders && param->layer->kind == LAYER_EMBEDDING)
        param = unit_weight(writer->params->units, param->part, NO_EXPERT)->params;
    const bool is_head =
        !writer->architecture.is_encoder && param == param_of(writer, LAYER_LM_HEAD);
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

/* Copies the bytes of one tensor that fall in `range` of the file into `stripe`, which holds that.
 */
static status copy_tensor(const struct writer *writer, char *stripe, int index,
                          struct range range) {
    const struct stored_tensor *stored = &writer->tensors[index];
    const int64_t cols = stored->shape[stored->dimensions - 1];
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
        memcpy(stripe + (stored->offset + at - range.first), bytes + at % row_bytes,
               (size_t)(until - at));
        at = until;
    }
    return OK;
}

static status fill_stripe(const struct writer *writer, char *stripe, const struct shard *shard,
                          struct range range) {
    const int64_t of_header = min_of((int64_t)shard->header.size - range.first, range.count);
    if (of_header > 0) memcpy(stripe, shard->header.bytes + range.first, (size_t)of_header);
    for (int i = 0; i < shard->tensors.count; i++)
        TRY(copy_tensor(writer, stripe, (int)shard->tensors.first + i, range));
    return OK;
}

/* Writes the shard's bytes from `start`, where a stripe begins, to `end`. */
static status write_shard(const struct writer *writer, const struct shard *shard, int64_t start,
                          int64_t end, int rank) {
    path_await(shard->path);
    AUTO_CLOSE const int descriptor = open(shard->path, O_WRONLY | O_CLOEXEC);
    if (descriptor < 0)
        return fail_errno("%s: rank %d cannot open this folder, which all nodes must share",
                          writer->path, rank);
    const int64_t step = writer->stripe_bytes;
    AUTO_FREE char *stripe = memory_new((size_t)min_of(step, end - start), 1);
    for (int64_t offset = start; offset < end; offset += step) {
        const int64_t size = min_of(step, end - offset);
        TRY(fill_stripe(writer, stripe, shard, (struct range){offset, size}));
        TRY(file_write_at(descriptor, stripe, (size_t)size, offset, shard->path));
        TRY(large_file_write_behind(descriptor, offset, size, step, shard->path));
    }
    return fsync(descriptor) == 0 ? OK : fail_errno("%s: cannot write it", shard->path);
}

static status write_own_stripes(const struct writer *writer, int ranks, int rank) {
    const struct shard *end = writer->shards + writer->shard_count;
    const int64_t step = writer->stripe_bytes;
    int64_t total = 0;
    for (const struct shard *shard = writer->shards; shard < end; shard++)
        total += divide_up(shard->file_size, step);
    /* It counts from the start of the shard in hand. */
    struct range own = range_share(total, ranks, rank);
    for (const struct shard *shard = writer->shards; shard < end; shard++) {
        const int64_t start = max_of(own.first, 0) * step;
        const int64_t stop = min_of((own.first + own.count) * step, shard->file_size);
        if (start < stop) TRY(write_shard(writer, shard, start, stop, rank));
        own.first -= divide_up(shard->file_size, step);
    }
    return OK;
}

static status write_folder(struct writer *writer, const struct grid *grid) {
    const int ranks = grid_size(grid, GRID_ALL);
    TRY(grid_agree_patiently(grid, grid_is_leader(grid) ? prepare(writer, ranks) : OK));
    grid_broadcast(grid, &writer->stripe_bytes, sizeof writer->stripe_bytes);
    TRY(grid_agree(grid, write_own_stripes(writer, ranks, grid_rank(grid, GRID_ALL))));
    return grid_agree_patiently(grid, grid_is_leader(grid) ? staging_publish(writer->staging) : OK);
}

status folder_export(const struct grid *grid, const char *path, struct weight_reader *weights,
                     const struct architecture *architecture, const struct tokenizer *tokenizer,
                     const char *extras, const struct buffer *card, enum dtype type,
                     int64_t shard_bytes, struct export_note note) {
    struct writer writer = {.path = path,
                            .note = note,
                            .weights = weights,
                            .tokenizer = tokenizer,
                            .extras = extras,
                            .card = card,
                            .passed = passed_through_open(grid, extras, architecture)};
    plan_tensors(&writer, architecture, type);
    writer.architecture.end_id = tokenizer_end_id(tokenizer);
    writer.architecture.pad_id = tokenizer_pad_id(tokenizer);
    plan_shards(&writer, shard_bytes);
    const status result = write_folder(&writer, grid);
    staging_close(writer.staging);
    for (int i = 0; i < writer.shard_count; i++) {
        buffer_free(&writer.shards[i].header);
        free(writer.shards[i].name);
        free(writer.shards[i].path);
    }
    free(writer.shards);
    free(writer.tensors);
    passed_through_close(&writer.passed);
    params_destroy(writer.params);
    return result;
}
