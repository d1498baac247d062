/* A first pass counts the hashes in bins. A second saves the rows of the lowest bins, which are few
 * more than are wanted, and the leader makes the exact cut among them. */
#include "data/rows/holdout.h"

#include "base/auto.h"
#include "base/memory.h"
#include "io/table/listing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BIN_BITS = 16, BINS = 1 << BIN_BITS, MOST_BYTES = 1 << 30 };

struct candidate {
    uint64_t hash;
    int64_t table, offset, size; /* Of its saved row. The leader sets the offset. */
};

struct search {
    const struct grid *grid;
    struct row_format format;
    struct data_files listed;
    bool with_targets;
    char *const *columns;
    size_t column_count;

    int64_t *bins;    /* In the first pass. */
    int64_t last_bin; /* In the second. */
    struct buffer candidates, saved;
};

static void search_free(struct search *search) {
    data_files_free(&search->listed);
    buffer_free(&search->candidates);
    buffer_free(&search->saved);
}

static void take_row(struct search *search, const struct rows *rows, int64_t table) {
    const uint64_t hash = rows_source_hash(rows);
    const int64_t bin = (int64_t)(hash >> (64 - BIN_BITS));
    if (search->bins) search->bins[bin]++;
    if (search->bins || bin > search->last_bin || search->saved.size > MOST_BYTES) return;
    const size_t start = search->saved.size;
    rows_save(&search->saved, rows);
    const struct candidate candidate = {hash, table, 0, (int64_t)(search->saved.size - start)};
    buffer_append(&search->candidates, &candidate, sizeof candidate);
}

static status read_own_tables(struct search *search) {
    const struct range rank = {grid_rank(search->grid, GRID_ALL),
                               grid_size(search->grid, GRID_ALL)};
    for (struct rows_deal deal = {0}; rows_deal_next(&deal, &search->listed, rank);) {
        if (deal.turn.first > 0) continue; /* Parsing is all the work, so one rank does it. */
        search->format.slice = deal.slice;
        AUTO(rows_close) struct rows rows = {0};
        TRY(rows_open(&rows, search->format, &deal.files, search->with_targets, search->columns,
                      search->column_count));
        for (bool more;;) {
            TRY(rows_next(&rows, &more));
            if (!more) break;
            take_row(search, &rows, deal.table);
        }
    }
    return OK;
}

static status count_rows(struct search *search, double amount, int64_t *all, int64_t *wanted) {
    AUTO_FREE int64_t *bins = search->bins = memory_new(BINS, sizeof *bins);
    TRY(grid_agree_patiently(search->grid, read_own_tables(search)));
    search->bins = NULL;
    grid_host_all_reduce(search->grid, GRID_ALL, bins, BINS, MPI_INT64_T, MPI_SUM);
    for (int bin = 0; bin < BINS; bin++) *all += bins[bin];
    *wanted =
        amount < 1 ? max_of(1, min_of(llround(amount * (double)*all), *all - 1)) : (int64_t)amount;
    for (int64_t rows = bins[0]; rows < *wanted && search->last_bin < BINS - 1;)
        rows += bins[++search->last_bin];
    return OK;
}

static int by_hash(const void *left, const void *right) {
    const struct candidate *a = left, *b = right;
    return (a->hash > b->hash) - (a->hash < b->hash);
}

/* The slices of a table go to rising ranks, so the offsets rise with its rows. */
static int in_file_order(const void *left, const void *right) {
    const struct candidate *a = left, *b = right;
    const int64_t difference = a->table != b->table ? a->table - b->table : a->offset - b->offset;
    return (difference > 0) - (difference < 0);
}

/* Of the cuts before and after the equal sources at row `wanted`, the nearer that leaves rows on
 * both sides; or 0. */
static int64_t choose_cut(const struct candidate *sorted, int64_t count, int64_t wanted,
                          int64_t all) {
    int64_t before = wanted - 1, after = wanted;
    while (before > 0 && sorted[before - 1].hash == sorted[wanted - 1].hash) before--;
    while (after < count && sorted[after].hash == sorted[wanted - 1].hash) after++;
    return after == all || (before > 0 && wanted - before < after - wanted) ? before : after;
}

static void cut(struct holdout *out, const struct buffer *gathered, const struct buffer *saved,
                int64_t wanted) {
    struct candidate *candidates = (void *)gathered->bytes;
    const int64_t count = (int64_t)(gathered->size / sizeof *candidates);
    if (count < wanted) return; /* The files have shrunk since the first pass. */
    for (int64_t i = 0, offset = 0; i < count; offset += candidates[i++].size)
        candidates[i].offset = offset;
    qsort(candidates, (size_t)count, sizeof *candidates, by_hash);
    const int64_t held = choose_cut(candidates, count, wanted, out->all_rows);
    if (held == 0) return;
    out->below = candidates[held - 1].hash + 1;
    qsort(candidates, (size_t)held, sizeof *candidates, in_file_order);
    for (int64_t i = 0; i < held; i++)
        buffer_append(&out->rows, saved->bytes + candidates[i].offset, (size_t)candidates[i].size);
}

static void cut_on_leader(struct holdout *out, const struct search *search, int64_t wanted) {
    const struct grid *grid = search->grid;
    AUTO(buffer_free) struct buffer candidates = {0}, saved = {0};
    grid_host_gather(grid, GRID_ALL, &candidates, search->candidates.bytes,
                     search->candidates.size);
    grid_host_gather(grid, GRID_ALL, &saved, search->saved.bytes, search->saved.size);
    if (grid_is_leader(grid)) cut(out, &candidates, &saved, wanted);
    grid_broadcast(grid, &out->below, sizeof out->below);
    grid_broadcast(grid, &out->rows.size, sizeof out->rows.size);
    out->rows.bytes = memory_reserve(out->rows.bytes, &out->rows.capacity, out->rows.size + 1, 1);
    out->rows.bytes[out->rows.size] = '\0';
    grid_broadcast(grid, out->rows.bytes, out->rows.size);
}

status holdout_make(struct holdout *out, const struct grid *grid, double amount,
                    struct row_format format, const struct data_files *files, bool with_targets,
                    char *const *columns, size_t column_count) {
    *out = (struct holdout){0};
    AUTO(search_free)
    struct search search = {.grid = grid,
                            .format = format,
                            .with_targets = with_targets,
                            .columns = columns,
                            .column_count = column_count};
    TRY(grid_agree(grid, listing_make(&search.listed, files, "data.train")));
    int64_t wanted = 0;
    TRY(count_rows(&search, amount, &out->all_rows, &wanted));
    if (wanted >= out->all_rows) return OK;
    TRY(grid_agree_patiently(grid, read_own_tables(&search)));
    int64_t bytes = (int64_t)search.saved.size;
    grid_host_all_reduce(grid, GRID_ALL, &bytes, 1, MPI_INT64_T, MPI_SUM);
    if (bytes > MOST_BYTES)
        return fail(STATUS_BAD_INPUT,
                    "%s: data.validation_split holds out more than the limit of %s of text. Set it "
                    "to a count of rows, such as 10000.",
                    search.listed.paths.items[0], human_bytes(MOST_BYTES).text);
    cut_on_leader(out, &search, wanted);
    return OK;
}

void holdout_free(struct holdout *holdout) { buffer_free(&holdout->rows); }
