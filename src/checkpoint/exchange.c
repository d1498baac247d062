#include "checkpoint/exchange.h"

#include "base/auto.h"
#include "base/memory.h"
#include "checkpoint/file.h"

#include <string.h>

/* A rank sends a writer a list of segments, and then each segment's bytes. */
enum { BYTES_TAG, FIRST_LIST_TAG };
/* The wait for a writer lasts as long as its last write. Once bytes flow, some transports move them
 * only while both sides poll. */
enum { WAITING_NAP_MICROSECONDS = 1000, FLOWING_NAP_MICROSECONDS = 50 };

/* The bytes of a piece that fall in one stripe. */
struct segment {
    struct piece piece;
    int64_t first, count; /* Among the piece's bytes. */
    int writer;
    const char *bytes; /* In host memory. */
};

struct segments {
    struct segment *items;
    size_t count, capacity;
};

struct requests {
    MPI_Request *items;
    size_t count, capacity;
};

struct exchange {
    const struct writers *writers;
    const struct pieces *pieces;
    int64_t stripe_bytes;
    size_t next_piece; /* The first that is not wholly sent. */
    uint64_t checksum;
    struct segments sent, received;
    struct requests lists, transfers;
    struct buffer staging; /* For pieces that are still on the device. */
    char *stripe;
    char *unplaced; /* For segments with gaps, which MPI would move slowly. */
};

struct exchange *exchange_create(const struct writers *writers, const struct pieces *pieces,
                                 int64_t stripe_bytes) {
    struct exchange *x = memory_new(1, sizeof *x);
    *x = (struct exchange){.writers = writers, .pieces = pieces, .stripe_bytes = stripe_bytes};
    if (writers->own == NO_WRITER) return x;
    const size_t size = (size_t)min_of(stripe_bytes, pieces->file_bytes);
    x->stripe = memory_new(size, 1);
    x->unplaced = memory_new(size, 1);
    return x;
}

void exchange_destroy(struct exchange *x) {
    free(x->sent.items);
    free(x->received.items);
    free(x->lists.items);
    free(x->transfers.items);
    buffer_free(&x->staging);
    free(x->stripe);
    free(x->unplaced);
    free(x);
}

int64_t exchange_rounds(const struct exchange *x) {
    return divide_up(x->pieces->file_bytes, x->stripe_bytes * x->writers->count);
}

uint64_t exchange_checksum(const struct exchange *x) { return x->checksum; }

/* ---- Segments ---- */

static int64_t bytes_before(const struct piece *piece, int64_t offset) {
    const int64_t into = max_of(offset - piece->offset, 0);
    return min_of(piece->bytes, into / piece->stride * piece->row_bytes +
                                    min_of(into % piece->stride, piece->row_bytes));
}

/* Where the segment goes on in the file after `done` bytes, as far as the next gap. */
static struct range next_extent(const struct segment *segment, int64_t done) {
    const struct piece *piece = &segment->piece;
    const int64_t row = (segment->first + done) / piece->row_bytes;
    const int64_t column = (segment->first + done) % piece->row_bytes;
    return (struct range){piece->offset + row * piece->stride + column,
                          min_of(piece->row_bytes - column, segment->count - done)};
}

static uint64_t checksum_of_segment(const struct segment *segment) {
    uint64_t sum = 0;
    for (int64_t done = 0; done < segment->count;) {
        const struct range extent = next_extent(segment, done);
        sum += checksum_of(segment->bytes + done, (size_t)extent.count, extent.first);
        done += extent.count;
    }
    return sum;
}

static void place(const struct stripe *stripe, const struct segment *segment) {
    for (int64_t done = 0; done < segment->count;) {
        const struct range extent = next_extent(segment, done);
        char *to = stripe->bytes + (extent.first - stripe->offset);
        if (to != segment->bytes + done) memcpy(to, segment->bytes + done, (size_t)extent.count);
        done += extent.count;
    }
}

/* The room for `more` at the end. */
static struct segment *room_for_segments(struct segments *segments, size_t more) {
    segments->items = memory_reserve(segments->items, &segments->capacity, segments->count + more,
                                     sizeof *segments->items);
    return segments->items + segments->count;
}

static MPI_Request *add_request(struct requests *requests) {
    requests->items = memory_reserve(requests->items, &requests->capacity, requests->count + 1,
                                     sizeof(MPI_Request));
    return &requests->items[requests->count++];
}

static void await(const struct exchange *x, struct requests *requests, int nap) {
    grid_await(x->writers->grid, requests->items, (int)requests->count, MPI_STATUSES_IGNORE, nap);
    requests->count = 0;
}

/* ---- Sending ---- */

static void list_segments(struct exchange *x, int writer, int64_t start) {
    const struct pieces *pieces = x->pieces;
    for (; x->next_piece < pieces->count; x->next_piece++) {
        const struct piece *piece = &pieces->items[x->next_piece];
        const int64_t first = bytes_before(piece, start);
        const int64_t end = bytes_before(piece, start + x->stripe_bytes);
        if (end > first) {
            *room_for_segments(&x->sent, 1) =
                (struct segment){*piece, first, end - first, writer, piece->memory + first};
            x->sent.count++;
        }
        if (end < piece->bytes) return;
    }
}

static status download_segments(struct exchange *x) {
    size_t size = 0;
    for (size_t i = 0; i < x->sent.count; i++)
        if (x->sent.items[i].piece.is_on_device) size += (size_t)x->sent.items[i].count;
    if (!size) return OK;
    struct backend *backend = x->pieces->backend;
    char *next = x->staging.bytes = memory_reserve(x->staging.bytes, &x->staging.capacity, size, 1);
    for (size_t i = 0; i < x->sent.count; i++) {
        struct segment *segment = &x->sent.items[i];
        if (!segment->piece.is_on_device) continue;
        backend->ops->download(backend, next, segment->bytes, (size_t)segment->count);
        segment->bytes = next;
        next += segment->count;
    }
    return backend_finish(backend);
}

/* The list is sent synchronously, so its end tells that the writer is ready for the bytes. */
static void send_segments(struct exchange *x, int list_tag) {
    MPI_Comm comm = grid_comm(x->writers->grid, GRID_ALL);
    for (size_t first = 0, end = 0; first < x->sent.count; first = end) {
        const struct segment *segments = x->sent.items;
        const int writer = segments[first].writer, rank = x->writers->ranks[writer];
        while (end < x->sent.count && segments[end].writer == writer) end++;
        if (writer == x->writers->own) continue;
        MPI_Issend(&segments[first], (int)((end - first) * sizeof *segments), MPI_BYTE, rank,
                   list_tag, comm, add_request(&x->lists));
        for (size_t i = first; i < end; i++)
            MPI_Isend(segments[i].bytes, (int)segments[i].count, MPI_BYTE, rank, BYTES_TAG, comm,
                      add_request(&x->transfers));
    }
}

/* ---- Receiving ---- */

/* Takes the next rank's list, starts to receive its segments, and returns their size. */
static int64_t receive_list(struct exchange *x, const struct stripe *stripe, char **unplaced,
                            int list_tag) {
    MPI_Comm comm = grid_comm(x->writers->grid, GRID_ALL);
    struct segment *segments = room_for_segments(&x->received, x->pieces->most_count);
    MPI_Request request;
    MPI_Status sender;
    MPI_Irecv(segments, (int)(x->pieces->most_count * sizeof *segments), MPI_BYTE, MPI_ANY_SOURCE,
              list_tag, comm, &request);
    grid_await(x->writers->grid, &request, 1, &sender, WAITING_NAP_MICROSECONDS);
    int list_bytes;
    MPI_Get_count(&sender, MPI_BYTE, &list_bytes);
    const size_t count = (size_t)list_bytes / sizeof *segments;
    x->received.count += count;

    int64_t total = 0;
    for (struct segment *segment = segments; segment < segments + count; segment++) {
        const struct range extent = next_extent(segment, 0);
        const bool has_gaps = extent.count < segment->count;
        char *to = has_gaps ? *unplaced : stripe->bytes + (extent.first - stripe->offset);
        if (has_gaps) *unplaced += segment->count;
        MPI_Irecv(to, (int)segment->count, MPI_BYTE, sender.MPI_SOURCE, BYTES_TAG, comm,
                  add_request(&x->transfers));
        segment->bytes = to;
        total += segment->count;
    }
    return total;
}

/* The pieces tile the file, so every sender has been heard once the stripe is covered. */
static void start_to_fill(struct exchange *x, const struct stripe *stripe, int list_tag) {
    int64_t covered = 0;
    for (size_t i = 0; i < x->sent.count; i++) {
        if (x->sent.items[i].writer != x->writers->own) continue;
        place(stripe, &x->sent.items[i]);
        covered += x->sent.items[i].count;
    }
    char *unplaced = x->unplaced;
    while (covered < stripe->size) covered += receive_list(x, stripe, &unplaced, list_tag);
    REQUIRE(covered == stripe->size);
}

status exchange_round(struct stripe *out, struct exchange *x, int64_t round) {
    const struct writers *writers = x->writers;
    const int list_tag = FIRST_LIST_TAG + (int)(round % ROUNDS_BETWEEN_MEETINGS);
    x->sent.count = x->received.count = 0;
    for (int writer = 0; writer < writers->count; writer++)
        list_segments(x, writer, (round * writers->count + writer) * x->stripe_bytes);
    const status downloaded = download_segments(x);
    for (size_t i = 0; i < x->sent.count; i++)
        x->checksum += checksum_of_segment(&x->sent.items[i]);
    send_segments(x, list_tag);

    const int64_t offset = (round * writers->count + writers->own) * x->stripe_bytes;
    *out = (struct stripe){0};
    if (writers->own != NO_WRITER && offset < x->pieces->file_bytes) {
        *out = (struct stripe){x->stripe, offset,
                               min_of(x->stripe_bytes, x->pieces->file_bytes - offset)};
        start_to_fill(x, out, list_tag);
    }
    await(x, &x->lists, WAITING_NAP_MICROSECONDS);
    await(x, &x->transfers, FLOWING_NAP_MICROSECONDS);
    for (size_t i = 0; i < x->received.count; i++) place(out, &x->received.items[i]);
    return downloaded;
}
