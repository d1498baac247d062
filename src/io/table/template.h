/* template.h: templates such as "question: {question}", and how names are matched. */
#pragma once
#include "base/status.h"
#include "base/strings.h"

struct pattern_field {
    size_t name;     /* Its place in the list of names. */
    char *separator; /* Of join(name, "separator"), which makes one text of a list; or NULL. */
};

/* Literal texts with a field between each two. A bare column is one field between empty texts. */
struct pattern {
    struct string_list literals;
    struct pattern_field *fields;
    size_t field_count;
};

/* Adds the fields to `names`, which holds each name once. Free `out` either way. */
status pattern_parse(struct pattern *out, const char *text, struct string_list *names);
void pattern_free(struct pattern *pattern);
/* Counts the fields of the template `text` that are `name`, loosely; `field` is one of them. */
size_t pattern_find_field(const char *text, const char *name, size_t *field);

/* A new string of the first `length` bytes, less the spaces, tabs and line feeds round them. */
char *without_outer_spaces(const char *text, size_t length);
/* A new string that is the same for names which differ only in letter case, in spaces round them,
 * or in having a space or hyphen for an underscore. */
char *name_folded(const char *name);
/* Counts the names that are `name` exactly or, if none is, loosely; `place` is one of them. */
size_t name_find(const struct string_list *names, const char *name, size_t *place);
