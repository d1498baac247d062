#include "infer/requests.h"

#include "base/auto.h"
#include "base/log.h"
#include "base/utf8.h"
#include "io/table/lines.h"
#include "io/table/notes.h"
#include "settings/settings.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <poll.h>
#include <string.h>

enum {
    WAIT_MILLISECONDS = 500, /* The other ranks would take a long silence for a stall. */
    READ_BYTES = 1 << 16,
    JSON_LINE_LIMIT = 1 << 30,
    BATCH_BYTES = 64 << 20,
};

static const char byte_order_mark[] = "\xEF\xBB\xBF";

status requests_open(struct requests *requests) {
    AUTO(string_list_free) struct string_list names = {0};
    TRY(pattern_parse(&requests->pattern, requests->format.source, &names));
    if (!requests->has_template || requests->are_json || names.count == 1) return OK;
    return fail(STATUS_BAD_INPUT,
                "a text is one field, but data.source asks for %s. Write the whole source as the "
                "text, and leave data.source out.",
                excerpt_of_list(&names).text);
}

static void close_request(struct requests *requests) {
    rows_close(&requests->rows);
    data_files_free(&requests->files);
    json_decref(requests->request);
    requests->request = NULL;
}

void requests_close(struct requests *requests) {
    close_request(requests);
    pattern_free(&requests->pattern);
    buffer_free(&requests->unread);
}

/* ---- Lines of stdin ---- */

static status read_more(struct requests *requests, int milliseconds, bool *has_read) {
    struct buffer *unread = &requests->unread;
    *has_read = poll(&(struct pollfd){STDIN_FILENO, .events = POLLIN}, 1, milliseconds) > 0;
    if (!*has_read) return OK;
    char piece[READ_BYTES];
    const ssize_t size = read(STDIN_FILENO, piece, sizeof piece);
    if (size < 0) return errno == EINTR || errno == EAGAIN ? OK : fail_errno("cannot read it");
    requests->has_ended = size == 0;
    requests->has_line_feeds |= memchr(piece, '\n', (size_t)size) != NULL;
    if (requests->taken) {
        unread->size -= requests->taken;
        memmove(unread->bytes, unread->bytes + requests->taken, unread->size);
        requests->taken = 0;
    }
    buffer_append(unread, piece, (size_t)size);
    return OK;
}

/* Gives the next whole line as a new string, or NULL if none has come within that time. */
static status take_line(struct requests *requests, char **line, int milliseconds) {
    const size_t limit = requests->are_json ? JSON_LINE_LIMIT : TABLE_ROW_LIMIT;
    for (bool has_read = true; has_read;) {
        const char *start = buffer_text(&requests->unread) + requests->taken;
        const size_t left = requests->unread.size - requests->taken;
        const bool ends_at_returns = requests->has_ended && !requests->has_line_feeds;
        size_t length = ends_at_returns
                            ? strcspn(start, "\r")
                            : requests->searched + strcspn(start + requests->searched, "\n");
        if (length < left && !start[length])
            return fail(STATUS_BAD_INPUT,
                        "it holds a NUL byte. Is it UTF-16? Convert it to UTF-8.");
        if (length > limit)
            return fail(STATUS_BAD_INPUT, "this line is longer than the limit of %s. Split it.",
                        human_bytes((double)limit).text);
        if (length < left || (requests->has_ended && left)) {
            requests->taken += length + (length < left);
            requests->searched = 0;
            if (length && start[length - 1] == '\r') length--;
            const bool is_marked = !requests->number && string_starts_with(start, byte_order_mark);
            const size_t skipped = is_marked ? strlen(byte_order_mark) : 0;
            *line = string_format("%.*s", (int)(length - skipped), start + skipped);
            return OK;
        }
        requests->searched = length;
        if (requests->has_ended) break;
        TRY(read_more(requests, milliseconds, &has_read));
    }
    return OK;
}

static bool has_no_more_lines(const struct requests *requests) {
    return requests->has_ended && requests->taken == requests->unread.size;
}

/* ---- Texts ---- */

/* A model that was trained with a prefix does badly without it, and gives no other sign. */
static void warn_of_missing_prefix(struct requests *requests, const char *text) {
    const char *literal = requests->pattern.literals.items[0];
    AUTO_FREE char *prefix = without_outer_spaces(literal, strlen(literal));
    if (requests->has_warned || string_starts_with(text, prefix)) return;
    requests->has_warned = true;
    log_warning("a text is the model's whole input, and %s does not start as the model expects. "
                "Write it in the form %s.",
                excerpt_of(text).text, excerpt_of(requests->format.source).text);
}

static status save_text(struct requests *requests, struct buffer *saved, const char *text) {
    if (!utf8_is_valid(text, strlen(text)))
        return fail(STATUS_BAD_INPUT, "this is not UTF-8. Convert it first, as with iconv.");
    const struct pattern *pattern = &requests->pattern;
    AUTO(buffer_free) struct buffer source = {0};
    struct rows row = {.place.path = "stdin", .field.count = (int64_t)strlen(text)};
    if (requests->has_template && !requests->are_json) {
        row.field.first = (int64_t)strlen(pattern->literals.items[0]);
        for (size_t i = 0; i < pattern->literals.count; i++)
            buffer_printf(&source, "%s%s", i ? text : "", pattern->literals.items[i]);
    } else {
        warn_of_missing_prefix(requests, text);
        buffer_printf(&source, "%s", text);
    }
    row.sources = (struct string_list){&source.bytes, .count = 1};
    rows_save(saved, &row);
    return OK;
}

static status take_texts(struct requests *requests, struct request_batch *batch,
                         struct buffer *saved, int64_t most) {
    const struct string_list *texts = requests->texts;
    for (; batch->rows.count < most && saved->size < BATCH_BYTES; batch->rows.count++) {
        const int64_t number = requests->number + 1;
        AUTO_FREE char *text = NULL;
        status taken = OK;
        if (!texts->count)
            taken = take_line(requests, &text, batch->rows.count ? 0 : WAIT_MILLISECONDS);
        else if (requests->number < (int64_t)texts->count)
            text = string_copy(texts->items[requests->number]);
        if (text) taken = save_text(requests, saved, text);
        TRY(status_within(taken, texts->count ? "text %" PRId64 : "stdin:%" PRId64, number));
        if (!text) break;
        requests->number = number;
    }
    batch->is_last =
        texts->count ? requests->number == (int64_t)texts->count : has_no_more_lines(requests);
    return OK;
}

/* ---- JSON ---- */

static bool is_list_of_texts(const json_t *list) {
    bool is = json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++)
        is &= json_is_string(json_array_get(list, i));
    return is;
}

static status open_files(struct requests *requests) {
    rows_close(&requests->rows);
    return rows_open(&requests->rows, requests->format, &requests->files, false, NULL, 0);
}

/* One pass ahead of the work, so that a bad row is found at once. */
static status count_rows(struct requests *requests) {
    TRY(open_files(requests));
    for (bool more;; requests->total++) {
        TRY(rows_next(&requests->rows, &more));
        if (!more) return open_files(requests);
    }
}

static status parse_request(struct requests *requests, const char *line) {
    json_error_t error;
    json_t *request = requests->request = json_loads(line, 0, &error);
    const json_t *files = json_object_size(request) == 1 ? json_object_get(request, "files") : NULL;
    requests->done = 0;
    requests->total = (int64_t)json_array_size(request);
    if (is_list_of_texts(request)) return OK;
    if (!request && json_error_code(&error) == json_error_null_character)
        return fail(STATUS_BAD_INPUT, "a text holds the character NUL. Take it out.");
    if (!is_list_of_texts(files) || !json_array_size(files))
        return fail(STATUS_BAD_INPUT,
                    "%s%sa request is a JSON list of texts, or {\"files\": [\"rows.csv\"]}.",
                    request ? "" : error.text, request ? "" : ". On one line, ");
    for (size_t i = 0; i < json_array_size(files); i++) {
        AUTO_FREE char *pattern =
            settings_file_pattern(json_string_value(json_array_get(files, i)));
        string_list_add(&requests->files.paths, pattern);
    }
    return OK;
}

static status open_request(struct requests *requests) {
    AUTO_FREE char *line = NULL;
    status taken = take_line(requests, &line, WAIT_MILLISECONDS);
    if (line) taken = parse_request(requests, line);
    TRY(status_within(taken, "stdin:%" PRId64, requests->number + 1));
    requests->number += line != NULL;
    return requests->files.paths.count ? count_rows(requests) : OK;
}

static status save_requested(struct requests *requests, struct buffer *saved) {
    if (!requests->files.paths.count)
        return save_text(
            requests, saved,
            json_string_value(json_array_get(requests->request, (size_t)requests->done)));
    bool more;
    TRY(rows_next(&requests->rows, &more));
    if (!more)
        return fail(STATUS_IO, "%s has become shorter while it was being read.",
                    requests->files.paths.items[0]);
    rows_save(saved, &requests->rows);
    return OK;
}

static status take_requested(struct requests *requests, struct request_batch *batch,
                             struct buffer *saved, int64_t most) {
    if (!requests->request) TRY(open_request(requests));
    batch->is_last = !requests->request && has_no_more_lines(requests);
    if (!requests->request) return OK;
    *batch = (struct request_batch){.rows.first = requests->done, .total = requests->total};
    for (;
         requests->done < requests->total && batch->rows.count < most && saved->size < BATCH_BYTES;
         requests->done++, batch->rows.count++)
        TRY(save_requested(requests, saved));
    batch->ends_request = requests->done == requests->total;
    if (batch->ends_request) close_request(requests);
    return OK;
}

status requests_take(struct requests *requests, struct request_batch *batch, struct buffer *saved,
                     int64_t most) {
    *batch = (struct request_batch){.rows.first = requests->number};
    if (requests->are_json) return take_requested(requests, batch, saved, most);
    TRY(requests->failure);
    requests->failure = take_texts(requests, batch, saved, most);
    batch->total = max_of(requests->number, (int64_t)requests->texts->count);
    return OK;
}
