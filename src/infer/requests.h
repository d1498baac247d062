/* requests.h: the rows that `generate` answers, from its arguments or from stdin as they come. For
 * the leader only. */
#pragma once
#include "data/rows/rows.h"
#include "io/table/template.h"

/* Set the first four, and zero the rest. */
struct requests {
    const struct string_list *texts; /* Stdin is read if there are none. */
    /* Each line of stdin is then a request: a list of whole sources, or {"files": [...]}. */
    bool are_json;
    struct row_format format;
    bool has_template; /* A plain text is the one field of format.source. */

    struct pattern pattern; /* Of format.source. */
    bool has_warned;
    int64_t number; /* Of the last text or line that was taken. */
    status failure; /* Of a line that comes after the rows in hand. */

    struct buffer unread; /* From stdin. */
    size_t taken, searched;
    bool has_ended, has_line_feeds;

    /* The JSON request in hand. */
    struct json_t *request;
    struct data_files files;
    struct rows rows;
    int64_t done, total;
};

struct request_batch {
    struct range rows; /* Numbered within a JSON request, or else within all texts. */
    int64_t total;     /* The rows that are known so far, likewise. */
    bool ends_request; /* Of JSON. */
    bool is_last;
};

/* Close them whether or not this fails. */
status requests_open(struct requests *requests);
/* Appends up to `most` rows to `saved`, as rows_save does. It waits a moment at most, so there may
 * be none. */
status requests_take(struct requests *requests, struct request_batch *batch, struct buffer *saved,
                     int64_t most);
void requests_close(struct requests *requests);
