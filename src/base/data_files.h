/* data_files.h: the files that a setting such as data.train names. */
#pragma once
#include "base/strings.h"

struct data_files {
    struct string_list paths;
    /* Empty, unless these are files of parallel lines: then the column that each path gives. */
    struct string_list columns;
};

static inline void data_files_free(struct data_files *files) {
    string_list_free(&files->paths);
    string_list_free(&files->columns);
}
