/* json_layout.h: gives a JSON file in pieces of one row, or of one item on the way to data.records,
 * so that memory does not grow with the file. It knows every layout of pandas' to_json. */
#pragma once
#include "io/table/json_cursor.h"
#include "io/table/json_path.h"

struct json_piece {
    struct document document; /* Its root is NULL after the last piece. */
    bool has_lines;           /* Otherwise all of it is on the file's row_line. */
    size_t step;              /* The first of data.records that is still to be followed. */
    json_t *outer;            /* Borrowed: the fields of the object that holds it, or NULL. */
};

struct json_layout;

/* `fields` has a path for each of the file's. All must outlive `out`, which needs closing even
 * after a failure. */
status json_layout_open(struct json_layout **out, struct table_file *file,
                        const struct json_path *records, const struct json_path *fields);
/* Accepts NULL. */
void json_layout_close(struct json_layout *layout);
/* Replaces the piece, which starts zeroed, and sets the file's row_line. */
status json_layout_next(struct json_layout *layout, struct json_piece *piece);
