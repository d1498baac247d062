/* build.c: tokenizes files into a cache entry, over ranks and threads, in bounded memory.
 *
 * Files are assigned to ranks. Where there are fewer files than ranks, each takes a slice of a
 * file's rows. If the format cannot start at any row, several ranks parse the whole file, which is
 * cheap, and each tokenizes only its turn of the blocks. */
#include "data/cache/format.h"

#include "base/auto.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "data/rows/rows.h"
#include "io/digest.h"
#include "io/table/notes.h"

#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum {
    BLOCK_TEXT_BYTES = 128 << 10,
    BLOCKS_PER_WORKER = 8, /* Between two turns of the reader. */
    MOST_PARTS = 1024,     /* Every rank maps every part. */
    SECONDS_BETWEEN_LINES = 30,
    SLICE_SHIFT = 40, /* A block's number starts with its slice's. */
};

/* A block as its builder reports it to the leader. */
struct built_block {
    int64_t file, number, target_tokens; /* Numbers rise in the order of a file's rows. */
    uint64_t fingerprint;
    struct cache_block block;
};

struct pending_block {
    struct built_block built;
    struct buffer texts; /* For each row: its source's field, the source, and any targets. Texts
                            have their NUL. */
    struct dataset rows;
    struct stats stats;
    struct buffer bytes;
};

struct builder {
    const struct cache_request *request;
    int part, parts;
    char *path;
    char *alarm; /* A rank that fails makes this folder, so that the others need not finish. */
    bool is_alarmed;
    int descriptor;
    int64_t written, text_bytes;
    double logged_at;
    struct pending_block *pending;
    int pending_count, most_pending;
    struct buffer built; /* Of struct built_block. */
    struct stats stats;
};

static void tokenize_block(struct pending_block *pending, const struct encoding *encoding) {
    struct dataset *rows = &pending->rows;
    dataset_clear(rows);
    AUTO_FREE char **texts = memory_new(1 + encoding->negatives, sizeof *texts);
    const struct string_list targets = {
        texts, .count = encoding->is_running_text ? 0 : 1 + encoding->negatives};
    for (char *text = pending->texts.bytes; text < pending->texts.bytes + pending->texts.size;) {
        struct source_text source = {.text = text + sizeof source.field};
        memcpy(&source.field, text, sizeof source.field);
        text += sizeof source.field + strlen(source.text) + 1;
        for (size_t i = 0; i < targets.count; i++) text += strlen(targets.items[i] = text) + 1;
        if (encoding->is_running_text)
            dataset_add_texts(rows, encoding, &pending->stats, source, NULL);
        else
            dataset_add_pair(rows, encoding, &pending->stats, source, &targets);
    }
    buffer_clear(&pending->bytes);
    for (int64_t i = 0; i < 2 * rows->count; i++) {
        const uint32_t end = (uint32_t)rows->ends[i];
        buffer_append(&pending->bytes, &end, sizeof end);
    }
    buffer_append(&pending->bytes, rows->tokens.ids, rows->tokens.count * sizeof(int32_t));
    pending->built.fingerprint = dataset_fingerprint(rows);
    pending->built.target_tokens = rows->target_tokens;
    pending->built.block = (struct cache_block){
        .rows = rows->count,
        .tokens = (int64_t)rows->tokens.count,
        .checksum = XXH3_64bits(pending->bytes.bytes, pending->bytes.size),
    };
}

static status write_block(struct builder *builder, struct pending_block *pending) {
    pending->built.block.part = builder->part;
    pending->built.block.offset = builder->written;
    TRY(cache_advise(file_write_at(builder->descriptor, pending->bytes.bytes, pending->bytes.size,
                                   builder->written, builder->path)));
    builder->written += (int64_t)pending->bytes.size;
    builder->text_bytes += (int64_t)pending->texts.size;
    buffer_append(&builder->built, &pending->built, sizeof pending->built);
    AUTO_FREE char *table = string_format("%" PRId64, pending->built.file);
    stats_add_rows(&builder->stats, table, pending->built.block.rows);
    stats_merge(&builder->stats, &pending->stats);
    stats_free(&pending->stats);
    buffer_clear(&pending->texts);
    return OK;
}

static status heed_alarm(struct builder *builder) {
    builder->is_alarmed = path_exists(builder->alarm);
    return builder->is_alarmed ? fail(STATUS_STOPPED, "another rank has failed") : OK;
}

static status flush(struct builder *builder) {
    const struct cache_request *request = builder->request;
    const int count = builder->pending_count;
    TRY(heed_alarm(builder));
#pragma omp parallel for schedule(dynamic) num_threads(request->workers) if (count > 1)
    for (int i = 0; i < count; i++) tokenize_block(&builder->pending[i], request->encoding);
    for (int i = 0; i < count; i++) TRY(write_block(builder, &builder->pending[i]));
    builder->pending_count = 0;
    if (clock_seconds() - builder->logged_at < SECONDS_BETWEEN_LINES) return OK;
    builder->logged_at = clock_seconds();
    log_info("Tokenized about %s of text so far.",
             human_bytes((double)builder->text_bytes * builder->parts).text);
    return OK;
}

static status end_block(struct builder *builder, int64_t file, int64_t number) {
    struct pending_block *pending = &builder->pending[builder->pending_count];
    if (pending->texts.size == 0) return OK;
    pending->built = (struct built_block){.file = file, .number = number};
    return ++builder->pending_count == builder->most_pending ? flush(builder) : OK;
}

static size_t take_text(struct builder *builder, const char *text, bool is_mine) {
    const size_t size = strlen(text) + 1;
    if (is_mine) buffer_append(&builder->pending[builder->pending_count].texts, text, size);
    return size;
}

/* Of the file's blocks, takes number `turn.first` and every `turn.count`th after it. */
static status read_file(struct builder *builder, struct rows *rows, int64_t file,
                        struct range turn) {
    int64_t number = rows->request.slice.first << SLICE_SHIFT;
    size_t filled = 0;
    for (bool more;;) {
        TRY(rows_next(rows, &more));
        if (!more) return end_block(builder, file, number);
        const bool is_mine = number % turn.count == turn.first;
        if (is_mine)
            buffer_append(&builder->pending[builder->pending_count].texts, &rows->field,
                          sizeof rows->field);
        filled += take_text(builder, rows->sources.items[0], is_mine);
        for (size_t i = 0; rows->has_targets && i <= builder->request->encoding->negatives; i++)
            filled += take_text(builder, rows->targets.items[i], is_mine);
        if (filled < BLOCK_TEXT_BYTES) continue;
        TRY(end_block(builder, file, number++));
        filled = 0;
    }
}

/* The entry keeps the digests, so that no later start reads the files for them. */
static status digest_files(struct builder *builder, const struct rows_deal *deal) {
    const struct string_list *paths = &deal->files.paths;
    for (size_t i = 0; i < paths->count && deal->slice.first + deal->turn.first == 0; i++) {
        struct digest_text digest;
        TRY(digest_sha256_of_file(&digest, paths->items[i]));
        AUTO_FREE char *file = string_format("%zu", (size_t)deal->table * paths->count + i);
        stats_add_digest(&builder->stats, file, digest.text);
    }
    return OK;
}

static status read_own_files(struct builder *builder, const struct data_files *listed) {
    const struct cache_request *request = builder->request;
    const struct range rank = {builder->part, builder->parts};
    for (struct rows_deal deal = {0}; rows_deal_next(&deal, listed, rank);) {
        struct row_format format = request->format;
        format.slice = deal.slice;
        struct table_notes notes = {0};
        table_notes_collect(&notes);
        struct rows rows;
        status read =
            rows_open(&rows, format, &deal.files, !request->encoding->is_running_text, NULL, 0);
        if (read.code == STATUS_OK) read = read_file(builder, &rows, deal.table, deal.turn);
        rows_close(&rows);
        table_notes_collect(NULL);
        stats_add_notes(&builder->stats, (size_t)deal.table * deal.files.paths.count, &notes.texts);
        table_notes_free(&notes);
        TRY(read);
        TRY(digest_files(builder, &deal));
    }
    return flush(builder);
}

static status write_part(struct builder *builder, const char *entry,
                         const struct data_files *listed) {
    if (builder->part >= builder->parts) return OK;
    builder->path = string_format("%s/part-%d", entry, builder->part);
    path_await(entry);
    builder->descriptor = open(builder->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (builder->descriptor < 0)
        return cache_advise(fail_errno("%s: cannot write it", builder->path));
    status written = read_own_files(builder, listed);
    if (written.code == STATUS_OK && fsync(builder->descriptor) != 0)
        written = cache_advise(fail_errno("%s: cannot write it", builder->path));
    close(builder->descriptor);
    return written;
}

/* Only a rank with a failure of its own reports one, so that the user sees the cause. */
static status write_parts(struct builder *builder, const char *entry,
                          const struct data_files *listed) {
    const status written = write_part(builder, entry, listed);
    if (written.code != STATUS_OK) mkdir(builder->alarm, 0777);
    return grid_agree_patiently(builder->request->grid, builder->is_alarmed ? OK : written);
}

static int in_row_order(const void *left, const void *right) {
    const struct built_block *a = left, *b = right;
    const int64_t difference = a->file != b->file ? a->file - b->file : a->number - b->number;
    return (difference > 0) - (difference < 0);
}

static void append_stats(struct buffer *index, const struct buffer *lines) {
    AUTO(stats_free) struct stats whole = {0};
    for (const char *line = lines->bytes, *end; (end = strchr(line, '\n')); line = end + 1)
        stats_merge_text(&whole, line, (size_t)(end - line));
    stats_write(&whole, index);
}

static status write_index(const char *entry, int parts, const struct buffer *all_built,
                          const struct buffer *all_stats) {
    struct built_block *built = (void *)all_built->bytes;
    struct cache_header header = {.blocks = (int64_t)(all_built->size / sizeof *built),
                                  .parts = parts};
    if (built) qsort(built, (size_t)header.blocks, sizeof *built, in_row_order);
    AUTO(buffer_free) struct buffer index = {0};
    buffer_append(&index, &header, sizeof header);
    for (struct built_block *b = built; b < built + header.blocks; b++) {
        b->block.first_row = header.rows;
        b->block.first_token = header.tokens;
        buffer_append(&index, &b->block, sizeof b->block);
        header.fingerprint += dataset_fingerprint_from(b->fingerprint, header.rows);
        header.rows += b->block.rows;
        header.tokens += b->block.tokens;
        header.target_tokens += b->target_tokens;
    }
    append_stats(&index, all_stats);
    memcpy(index.bytes, &header, sizeof header);
    header.checksum =
        XXH3_64bits(index.bytes + sizeof header.checksum, index.size - sizeof header.checksum);
    memcpy(index.bytes, &header, sizeof header);
    AUTO_FREE char *path = path_join(entry, "index");
    return cache_advise(file_replace(path, index.bytes, index.size));
}

static status combine_parts(const struct builder *builder, const char *entry) {
    const struct grid *grid = builder->request->grid;
    AUTO(buffer_free) struct buffer line = {0}, all_stats = {0}, all_built = {0};
    stats_write(&builder->stats, &line);
    grid_host_gather(grid, GRID_ALL, &all_stats, line.bytes, line.size);
    grid_host_gather(grid, GRID_ALL, &all_built, builder->built.bytes, builder->built.size);
    return ON_LEADER(grid, write_index(entry, builder->parts, &all_built, &all_stats));
}

status cache_build(const char *entry, const struct cache_request *request,
                   const struct data_files *listed) {
    const int most_pending = BLOCKS_PER_WORKER * request->workers;
    struct builder builder = {
        .request = request,
        .part = grid_rank(request->grid, GRID_ALL),
        .parts = (int)min_of(grid_size(request->grid, GRID_ALL), MOST_PARTS),
        .alarm = path_join(entry, "failed"),
        .logged_at = clock_seconds(),
        .pending = memory_new((size_t)most_pending, sizeof(struct pending_block)),
        .most_pending = most_pending,
    };
    json_object_seed(0); /* Before threads would race to do it. */
    status result = write_parts(&builder, entry, listed);
    if (result.code == STATUS_OK) result = combine_parts(&builder, entry);
    for (struct pending_block *p = builder.pending; p < builder.pending + most_pending; p++) {
        buffer_free(&p->texts);
        dataset_free(&p->rows);
        stats_free(&p->stats);
        buffer_free(&p->bytes);
    }
    free(builder.pending);
    free(builder.path);
    free(builder.alarm);
    buffer_free(&builder.built);
    stats_free(&builder.stats);
    return result;
}
