/* json_survey.h: one pass over the object that opens a JSON file, to learn how it is laid out. */
#pragma once
#include "io/table/json_cursor.h"

struct json_survey {
    /* From keys to the number of their member, counted from 0: for the first few keys, and for
     * those that are loosely among the wanted names. */
    json_t *places;
    json_t *list_keys; /* Those of them whose value is a list. */
    int64_t members, lists, objects;
    bool is_alone;      /* The file holds an object, and no further value. */
    json_t *first_keys; /* In the first member's value: the first few keys, and the wanted. */
};

/* Free `out` whether or not this fails. */
status json_survey_make(struct json_survey *out, const struct table_file *file,
                        const struct string_list *wanted);
void json_survey_free(struct json_survey *survey);
/* A new cursor, at the value of the member whose number is `place`. */
struct json_cursor *json_survey_open_at(const struct table_file *file, const json_t *place);
