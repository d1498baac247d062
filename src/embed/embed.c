#include "embed/embed.h"

#include "base/auto.h"
#include "base/log.h"
#include "embed/survey.h"
#include "embed/vectors.h"
#include "io/table/listing.h"

#include <inttypes.h>
#include <jansson.h>
#include <xxhash.h>

/* On the CPU, a layer's activations should stay in the cache. */
enum { CPU_BATCH_TOKENS = 1024, GPU_BATCH_TOKENS = 16384 };
/* A chunk is the work that a kill can lose. All of its vectors pass through the leader. */
enum { BATCHES_PER_CHUNK = 16, CHUNK_BYTES_PER_RANK = 128 << 20, MOST_CHUNK_BYTES = 1 << 30 };

struct embed {
    bool reads_fasta;
    struct form form;
    struct embed_input input;
    struct survey survey;
    const char *pooling; /* In words. */
};

static void embed_free(struct embed *embed) {
    form_free(&embed->form);
    string_list_free(&embed->input.key);
    survey_free(&embed->survey);
}

/* ---- What the settings say ---- */

/* The stream refuses files that are missing. */
static bool reads_fasta(const struct settings *settings) {
    AUTO(data_files_free) struct data_files files = {0};
    return settings->predict.input.paths.count &&
           listing_make(&files, &settings->predict.input, "predict.input").code == STATUS_OK &&
           listing_kind(&files) == TABLE_FASTA;
}

bool embed_is_meant(const struct settings *settings) {
    enum vector_format format;
    if (settings_is_changed(settings, "predict.output"))
        return vector_format_of(&format, settings->predict.output);
    return settings_changes_table(settings, "embed") || reads_fasta(settings);
}

static enum dtype stored_type(const struct settings *settings) {
    static const enum dtype types[] = {[EMBED_FP32] = DTYPE_F32,
                                       [EMBED_FP16] = DTYPE_F16,
                                       [EMBED_BF16] = DTYPE_BF16,
                                       [EMBED_FP64] = DTYPE_F64};
    return types[settings->embed.dtype];
}

static struct embed embed_of(const struct settings *settings) {
    struct embed embed = {.reads_fasta = reads_fasta(settings)};
    const char *key = settings->embed.key ? settings->embed.key : embed.reads_fasta ? "header" : "";
    if (*key) string_list_add(&embed.input.key, key);
    return embed;
}

/* One file holds it all. */
static const char *default_output(const struct embed *embed, const struct settings *settings) {
    if (settings->embed.dtype == EMBED_BF16) return "embeddings.safetensors";
    return embed->input.key.count || form_keeps_tokens(&settings->embed) ? "embeddings.h5"
                                                                         : "embeddings.npy";
}

static status check(struct stream *stream) {
    const struct embed *embed = stream->context;
    const struct settings *settings = stream->settings;
    stream->columns = &embed->input.key;
    return status_within(vector_file_check(settings->predict.output, stored_type(settings)), "%s",
                         settings_place(settings, "predict.output"));
}

/* ---- What the model and the input say ---- */

static void make_encoder(struct embed *embed, struct model_source *model,
                         const struct embed_settings *settings) {
    static const char *const names[] = {EMBED_POOLING_NAMES};
    const enum embed_pooling choice =
        form_keeps_tokens(settings) ? EMBED_POOLING_NONE : settings->pooling;
    embed->pooling = choice != EMBED_POOLING_AUTO                 ? names[choice]
                     : model->architecture.embedder.pooling_count ? "the model's own modules"
                                                                  : "mean";
    model_source_make_encoder(model, names[choice]);
}

static void log_output(const struct embed *embed, const struct settings *settings) {
    const struct vector_shape shape = embed->survey.shape;
    log_info("Embedding %" PRId64 " rows in the form \"%s\". Pooling: %s.", shape.rows,
             embed->form.name, embed->pooling);
    log_info("%s will take %s: %" PRId64 " vectors of %" PRId64 " in %s.", settings->predict.output,
             human_bytes((double)vector_file_bytes(shape)).text, shape.vectors, shape.width,
             dtype_name(shape.type));
}

static struct vector_shape shape_of(const struct embed *embed, const struct settings *settings,
                                    const struct architecture *architecture) {
    const struct form *form = &embed->form;
    struct vector_shape shape = {
        .type = stored_type(settings),
        .width = architecture_vector_width(architecture),
        .is_ragged = form_keeps_tokens(&settings->embed) && !form->padding,
        .padded_length = form->padding ? form->encoding.limits.source : 0,
    };
    vector_format_of(&shape.format, settings->predict.output);
    shape.is_by_key = shape.format == VECTORS_HDF5 && form->is_protein && embed->input.key.count &&
                      settings->embed.layout == EMBED_LAYOUT_AUTO;
    return shape;
}

/* Replicas may be fewer than ranks, and then each takes more. */
static status plan_work(struct stream *stream, struct model_source *model,
                        const struct backend *backend, int ranks,
                        struct requirements *requirements) {
    struct embed *embed = stream->context;
    const struct settings *settings = stream->settings;
    const int64_t asked = settings->embed.batch_tokens;
    const int64_t tokens = ranks * (asked != SETTING_UNSET                  ? asked
                                    : backend->request.kind == BACKEND_CUDA ? GPU_BATCH_TOKENS
                                                                            : CPU_BATCH_TOKENS);
    make_encoder(embed, model, &settings->embed);
    TRY(grid_agree(stream->grid,
                   form_choose(&embed->form, settings, stream->format, model, embed->reads_fasta)));
    embed->input.form = &embed->form;
    embed->input.format = stream->format;
    embed->input.files = &settings->predict.input;
    struct survey *survey = &embed->survey;
    survey->shape = shape_of(embed, settings, &model->architecture);
    const struct chunk_limits limits = {
        BATCHES_PER_CHUNK * tokens,
        min_of((int64_t)ranks * CHUNK_BYTES_PER_RANK, MOST_CHUNK_BYTES)};
    TRY(grid_agree_patiently(
        stream->grid, survey_make(survey, &embed->input, limits, grid_is_leader(stream->grid))));
    log_output(embed, settings);
    const int64_t at_once = min_of(tokens, stream->total * survey->longest);
    requirements->evaluating =
        (struct batch_bounds){.rows = min_of(stream->total, at_once),
                              .longest.source = survey->longest,
                              .tokens.source = (int32_t)min_of(at_once, INT32_MAX),
                              .masks_padding = embed->form.padding == PADDING_MASKED};
    return OK;
}

static uint64_t fingerprint_of(const struct embed *embed, const struct settings *settings,
                               const struct architecture *architecture) {
    json_auto_t *modules = embedder_describe(&architecture->embedder, architecture->d_model);
    AUTO_FREE char *pooling = json_dumps(modules, JSON_COMPACT);
    const struct vector_shape shape = embed->survey.shape;
    AUTO(buffer_free) struct buffer bytes = {0};
    buffer_printf(&bytes, "%s %d %d %d %s\n", pooling, settings->embed.normalize, shape.type,
                  shape.is_by_key, settings->data.truncate ? settings->data.truncate : "");
    form_describe(&embed->form, &bytes);
    return XXH3_64bits(bytes.bytes, bytes.size);
}

static status prepare(struct stream *stream, struct requirements *requirements) {
    const struct embed *embed = stream->context;
    struct model_source *model = &stream->selection.model;
    TRY(session_connect(&stream->session, stream->grid, stream->settings, &model->architecture));
    TRY(plan_work(stream, model, stream->session.backend, grid_size(stream->grid, GRID_ALL),
                  requirements));
    stream->encoding.limits = embed->form.encoding.limits; /* For the warning of truncation. */
    stream->basis.settings = fingerprint_of(embed, stream->settings, &model->architecture);
    return OK;
}

/* ---- The work ---- */

static status lay_out(struct stream *stream) {
    const struct embed *embed = stream->context;
    struct partial_output *partial = &stream->partial_output;
    vector_file_list_companions(&partial->companions, partial->path, embed->survey.shape);
    if (partial->has_note) return OK;
    json_auto_t *notes = json_pack("{ss ss}", "form", embed->form.name, "pooling", embed->pooling);
    json_object_set_new(notes, "model", json_string(stream->selection.model.description));
    return survey_lay_out(&partial->note.bytes, &embed->survey, &embed->input,
                          partial->records_path, notes);
}

static int64_t chunk_end(const struct stream *stream, int64_t first) {
    const struct embed *embed = stream->context;
    return survey_chunk_end(&embed->survey, first);
}

static status tokenize(const struct stream *stream, struct chunk_row *row, struct stats *stats) {
    const struct embed *embed = stream->context;
    return form_tokenize(&embed->form, &row->examples, stats,
                         (struct source_text){row->source, row->field});
}

static status process(struct stream *stream, struct chunk *chunk, int64_t *truncated) {
    (void)truncated;
    const struct embed *embed = stream->context;
    return vectors_write_records(stream, chunk, &embed->form, embed->survey.shape);
}

static void report(const struct stream *stream) {
    const struct string_list *names = &stream->partial_output.companions;
    for (size_t i = 0; i < names->count; i++) log_info("%s lies beside it.", names->items[i]);
    if (!stream->has_default_output) /* That one's predecessor is kept. */
        vector_file_remove_stale_companions(stream->partial_output.path, names);
}

static struct stream_methods methods_for(const struct embed *embed,
                                         const struct settings *settings) {
    return (struct stream_methods){
        .command = "embed",
        .verb = "embedding",
        .default_output = default_output(embed, settings),
        .use = USE_TO_EMBED,
        .check = check,
        .prepare = prepare,
        .lay_out = lay_out,
        .chunk_end = chunk_end,
        .tokenize = tokenize,
        .process = process,
        .report = report,
    };
}

status embed_run(struct grid *grid, struct settings *settings, const char *weights) {
    AUTO(embed_free) struct embed embed = embed_of(settings);
    const struct stream_methods methods = methods_for(&embed, settings);
    return stream_run(&(struct stream){&methods, &embed, grid, .settings = settings}, weights);
}

status embed_check_input(struct grid *grid, struct settings *settings) {
    AUTO(embed_free) struct embed embed = embed_of(settings);
    const struct stream_methods methods = methods_for(&embed, settings);
    return stream_check(&(struct stream){&methods, &embed, grid, .settings = settings});
}

status embed_check(struct problem *problem, struct grid *grid, struct model_source *model,
                   int64_t *bytes) {
    enum { COPIES_ON_LEADER = 4 };
    AUTO(embed_free) struct embed embed = embed_of(problem->settings);
    const struct stream_methods methods = methods_for(&embed, problem->settings);
    struct stream stream = {&methods, &embed, grid, .settings = problem->settings};
    TRY(stream_check(&stream));
    TRY(plan_work(&stream, model, problem->backend, problem->machine.ranks,
                  &problem->requirements));
    *bytes = COPIES_ON_LEADER * embed.survey.chunk_bytes;
    return OK;
}
