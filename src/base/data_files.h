/* data_files.h: the files that a setting such as data.train names. */
#pragma once
#include "base/strings.h"

struct data_files {
    struct string_list paths;
    /* Empty, unless these are files of parallel lines: then the column that each path gives. */
    struct string_list columns;
};

void data_files_free(struct data_files *files);
/* One file that is no column. It borrows `path`. */
struct data_files data_files_of(char *const *path);
