#include "checkpoint/save.h"

#include "base/auto.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/large_file.h"
#include "base/stop.h"
#include "checkpoint/exchange.h"
#include "checkpoint/file.h"
#include "watchdog/watchdog.h"

#include <fcntl.h>
#include <string.h>

struct partial_file {
    struct save *save;
    const struct grid *grid;
    char *path;
    struct stripe_writer writer;
    int64_t stripe_bytes;
    uint64_t checksum;
    char head[FILE_HEAD_BYTES]; /* The leader's: the start of the finished file. */
};

static bool writes(const struct partial_file *file) {
    return file->save->writers->own != NO_WRITER;
}

static status sync_file(const struct partial_file *file) {
    watchdog_note_save("the sync of a checkpoint");
    return fsync(file->writer.descriptor) == 0
               ? OK
               : fail_errno("%s: cannot write it", file->save->path);
}

/* ---- The empty file ---- */

static status create_file(struct partial_file *file) {
    const struct save *save = file->save;
    unlink(file->path); /* A dying rank of a killed job may still write to that file. */
    TRY(large_file_create(&file->writer.descriptor, file->path, save->pieces.file_bytes,
                          save->writers->count, save->path));
    file->stripe_bytes = large_file_stripe_bytes(file->writer.descriptor);
    const struct skeleton flat = flat_skeleton(FILE_HEAD_BYTES, save->pieces.file_bytes);
    AUTO_FREE char *start = flat.start;
    TRY(file_write_at(file->writer.descriptor, start, flat.start_bytes, 0, save->path));
    /* Other nodes see only what has left this one. */
    const bool is_one_node = grid_size(file->grid, GRID_NODE) == grid_size(file->grid, GRID_ALL);
    return is_one_node ? OK : sync_file(file);
}

/* Each writer opens the file by itself first: a failure in a collective open would hang the rest.
 */
static status join_file(struct partial_file *file) {
    path_await(file->path);
    file->writer.descriptor = open(file->path, O_RDWR | O_CLOEXEC);
    if (file->writer.descriptor < 0)
        return fail_errno("%s: all nodes must share this folder, but rank %d cannot write there",
                          file->save->path, grid_rank(file->grid, GRID_ALL));
    return large_file_check_limit(file->save->pieces.file_bytes, file->save->path,
                                  grid_rank(file->grid, GRID_ALL));
}

/* ---- The stripes ---- */

static status write_stripe(struct partial_file *file, struct stripe stripe) {
    const struct stripe whole = stripe;
    if (stripe.size && stripe.offset == 0) {
        memcpy(file->head, stripe.bytes, FILE_HEAD_BYTES);
        stripe = (struct stripe){stripe.bytes + FILE_HEAD_BYTES, FILE_HEAD_BYTES,
                                 stripe.size - FILE_HEAD_BYTES};
    }
    TRY(stripe_writer_write(&file->writer, stripe));
    if (!whole.size) return OK;
    return large_file_write_behind(file->writer.descriptor, whole.offset, whole.size,
                                   file->stripe_bytes * file->save->writers->count,
                                   file->save->path);
}

static void keep_first(status *first, status next) {
    if (first->code != STATUS_OK || next.code == STATUS_OK) return;
    *first = next;
    watchdog_note_save_failure(next);
}

/* A rank that has failed goes on to the next meeting, since the others wait for it in each round.
 */
static status write_stripes(struct partial_file *file, status opened) {
    struct exchange *exchange =
        exchange_create(file->save->writers, &file->save->pieces, file->stripe_bytes);
    const int64_t rounds = exchange_rounds(exchange);
    status result = OK;
    keep_first(&result, opened);
    for (int64_t round = 0; round < rounds; round++) {
        watchdog_note_save("a write of a checkpoint");
        if (round % ROUNDS_BETWEEN_MEETINGS == 0) {
            const bool is_unwanted = file->save->is_superseded && stop_requested();
            if (result.code == STATUS_OK && is_unwanted && 2 * round < rounds)
                result = fail(STATUS_STOPPED, "the save was dropped");
            result = grid_agree(file->grid, result);
            if (result.code != STATUS_OK) break;
        }
        struct stripe stripe;
        keep_first(&result, exchange_round(&stripe, exchange, round));
        if (result.code != STATUS_OK) stripe = (struct stripe){0};
        if (writes(file)) keep_first(&result, write_stripe(file, stripe));
    }
    file->checksum = exchange_checksum(exchange);
    exchange_destroy(exchange);
    return result;
}

static status write_body(struct partial_file *file) {
    if (!writes(file)) return write_stripes(file, OK);
    status result = write_stripes(file, stripe_writer_open(&file->writer, file->path));
    keep_first(&result, stripe_writer_close(&file->writer));
    return result;
}

/* ---- The whole ---- */

/* The true head replaces the one that the writers opened. */
static status finish_and_sync(struct partial_file *file) {
    if (grid_is_leader(file->grid)) {
        checksum_format_header(file->head, file->save->pieces.file_bytes, file->checksum);
        TRY(file_write_at(file->writer.descriptor, file->head, FILE_HEAD_BYTES, 0,
                          file->save->path));
    }
    TRY(sync_file(file));
    /* Or the read-back might come from memory. */
    posix_fadvise(file->writer.descriptor, 0, 0, POSIX_FADV_DONTNEED);
    return OK;
}

static status read_back(struct partial_file *file) {
    AUTO_FREE char *label =
        string_format("%s: it does not read back as it was written", file->save->path);
    stop_defer(file->save->must_verify);
    const status verified = checksum_verify(file->grid, file->path, label, true);
    stop_defer(false);
    file->save->is_verified = verified.code == STATUS_OK;
    if (verified.code == STATUS_OK || verified.code == STATUS_STOPPED) return OK;
    return fail(STATUS_IO, "%s", verified.message);
}

static status write_checked(struct partial_file *file) {
    const struct grid *grid = file->grid;
    TRY(ON_LEADER(grid, create_file(file)));
    grid_broadcast(grid, &file->stripe_bytes, sizeof file->stripe_bytes);
    TRY(grid_agree(grid, writes(file) && !grid_is_leader(grid) ? join_file(file) : OK));
    TRY(grid_agree(grid, write_body(file)));
    grid_host_all_reduce(grid, GRID_ALL, &file->checksum, 1, MPI_UINT64_T, MPI_SUM);
    TRY(grid_agree(grid, writes(file) ? finish_and_sync(file) : OK));
    file->save->synced_at = clock_awake_seconds();
    return read_back(file);
}

status save_write(struct save *save) {
    AUTO_FREE char *path = string_format("%s" CHECKPOINT_PARTIAL, save->path);
    struct partial_file file = {
        .save = save,
        .grid = save->writers->grid,
        .path = path,
        .writer = {.writers = save->writers, .label = save->path, .descriptor = -1}};
    status result = write_checked(&file);
    watchdog_note_save("the renaming of a checkpoint");
    if (file.writer.descriptor >= 0) close(file.writer.descriptor);
    if (grid_is_leader(file.grid)) {
        if (result.code == STATUS_OK) result = file_rename(path, save->path);
        if (result.code != STATUS_OK) unlink(path);
    }
    return grid_agree(file.grid, result);
}
