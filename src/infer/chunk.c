#include "infer/chunk.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/stop.h"

#include <string.h>

enum { LEAST_THREADED_ROWS = 16 };

void chunk_tokenize_row(struct chunk_row *row, const struct encoding *encoding,
                        struct stats *stats) {
    const struct source_text source = {row->source, row->field};
    if (!row->targets.count) dataset_add_texts(&row->examples, encoding, stats, source, NULL);
    row->truncated_targets = memory_new(row->targets.count, sizeof *row->truncated_targets);
    for (size_t i = 0; i < row->targets.count; i++) {
        const int64_t before = stats_truncated(stats, STATS_TARGET);
        dataset_add_texts(&row->examples, encoding, stats, source, row->targets.items[i]);
        row->truncated_targets[i] = stats_truncated(stats, STATS_TARGET) > before;
    }
}

void chunk_free(struct chunk *chunk) {
    for (int64_t i = 0; i < chunk->row_count; i++) {
        struct chunk_row *row = &chunk->rows[i];
        free(row->source);
        string_list_free(&row->targets);
        string_list_free(&row->choices);
        for (size_t j = 0; j < chunk->column_count; j++) string_list_free(&row->columns[j]);
        free(row->columns);
        dataset_free(&row->examples);
        free(row->truncated_targets);
        buffer_free(&row->record);
    }
    free(chunk->rows);
    free(chunk->examples);
    stats_free(&chunk->stats);
    *chunk = (struct chunk){0};
}

/* ---- Reading ---- */

static struct string_list copy_of(const struct string_list *texts) {
    struct string_list copy = {0};
    for (size_t i = 0; i < texts->count; i++) string_list_add(&copy, texts->items[i]);
    return copy;
}

static struct chunk_row current_row(const struct rows *rows, int64_t number) {
    const struct chunk_row row = {
        .number = number,
        .source = string_copy(rows->sources.items[0]),
        .field = rows->field,
        .targets = copy_of(&rows->targets),
        .choices = copy_of(&rows->choices),
        .columns = memory_new(rows->column_count, sizeof *row.columns),
    };
    for (size_t i = 0; i < rows->column_count; i++) row.columns[i] = copy_of(&rows->columns[i]);
    return row;
}

static status read_own_rows(struct chunk_reader *reader) {
    struct chunk *chunk = &reader->chunk;
    chunk->column_count = reader->rows->column_count;
    chunk->rows =
        memory_new((size_t)divide_up(chunk->all.count, reader->replicas), sizeof *chunk->rows);
    for (int64_t i = 0; i < chunk->all.count; i++) {
        bool more;
        TRY(rows_next(reader->rows, &more));
        if (!more)
            return fail(STATUS_IO, "%s has become shorter while it was being read.",
                        reader->rows->request.files->paths.items[0]);
        if (i % reader->replicas == reader->replica)
            chunk->rows[chunk->row_count++] = current_row(reader->rows, chunk->all.first + i);
    }
    return OK;
}

static status tokenize_rows(const struct chunk_reader *reader, struct range rows,
                            struct stats *stats) {
    for (int64_t i = rows.first; i < rows.first + rows.count; i++) {
        TRY(stop_check());
        TRY(reader->tokenize(reader->context, &reader->chunk.rows[i], stats));
    }
    return OK;
}

/* Each worker takes consecutive rows, so the first failure is that of the earliest row. */
static status tokenize_own_rows(struct chunk_reader *reader) {
    struct chunk *chunk = &reader->chunk;
    const int workers = chunk->row_count < LEAST_THREADED_ROWS ? 1 : reader->workers;
    AUTO_FREE struct stats *stats = memory_new((size_t)workers, sizeof *stats);
    AUTO_FREE status *outcomes = memory_new((size_t)workers, sizeof *outcomes);
#pragma omp parallel for num_threads(workers)
    for (int i = 0; i < workers; i++) {
        const int64_t first = chunk->row_count * i / workers;
        const struct range rows = {first, chunk->row_count * (i + 1) / workers - first};
        outcomes[i] = tokenize_rows(reader, rows, &stats[i]);
    }
    for (int i = 0; i < workers; i++) {
        stats_merge(&chunk->stats, &stats[i]);
        stats_free(&stats[i]);
    }
    for (int i = 0; i < workers; i++) TRY(outcomes[i]);
    return OK;
}

static void list_examples(struct chunk *chunk) {
    size_t capacity = 0;
    for (struct chunk_row *row = chunk->rows; row < chunk->rows + chunk->row_count; row++) {
        row->first_example = chunk->example_count;
        chunk->examples = memory_reserve(chunk->examples, &capacity,
                                         (size_t)(chunk->example_count + row->examples.count),
                                         sizeof *chunk->examples);
        for (int64_t i = 0; i < row->examples.count; i++)
            chunk->examples[chunk->example_count++] = dataset_row(&row->examples, i);
    }
}

static void *read_chunk(void *context) {
    struct chunk_reader *reader = context;
    reader->outcome = read_own_rows(reader);
    if (reader->outcome.code == STATUS_OK) reader->outcome = tokenize_own_rows(reader);
    list_examples(&reader->chunk);
    return NULL;
}

void chunk_reader_start(struct chunk_reader *reader, struct range all) {
    REQUIRE(!reader->is_reading);
    reader->chunk = (struct chunk){.all = all};
    reader->is_reading = true;
    REQUIRE(pthread_create(&reader->thread, NULL, read_chunk, reader) == 0);
}

status chunk_reader_take(struct chunk_reader *reader, struct chunk *chunk) {
    REQUIRE(reader->is_reading);
    pthread_join(reader->thread, NULL);
    reader->is_reading = false;
    *chunk = reader->chunk;
    return reader->outcome;
}

void chunk_reader_close(struct chunk_reader *reader) {
    AUTO(chunk_free) struct chunk unwanted = {0};
    if (reader->is_reading) chunk_reader_take(reader, &unwanted);
}

/* ---- Records. On the way to the leader, each follows its row's index and its size ---- */

struct record_head {
    int64_t index;
    size_t size;
};

void chunk_gather_records(struct buffer *records, const struct chunk *chunk,
                          const struct grid *grid) {
    if (grid_rank(grid, GRID_TP) != 0) return;
    AUTO(buffer_free) struct buffer own = {0}, all = {0};
    for (const struct chunk_row *row = chunk->rows; row < chunk->rows + chunk->row_count; row++) {
        const struct record_head head = {row->number - chunk->all.first, row->record.size};
        buffer_append(&own, &head, sizeof head);
        buffer_append(&own, buffer_text(&row->record), head.size);
    }
    grid_host_gather(grid, GRID_DP, &all, own.bytes, own.size);
    buffer_free(&own);
    if (!grid_is_leader(grid)) return;

    AUTO_FREE struct range *places = memory_new((size_t)chunk->all.count, sizeof *places);
    struct record_head head;
    for (size_t at = 0; at < all.size; at += sizeof head + head.size) {
        memcpy(&head, all.bytes + at, sizeof head);
        places[head.index] = (struct range){(int64_t)(at + sizeof head), (int64_t)head.size};
    }
    for (int64_t i = 0; i < chunk->all.count; i++)
        buffer_append(records, all.bytes + places[i].first, (size_t)places[i].count);
}
