#include "base/data_files.h"

void data_files_free(struct data_files *files) {
    string_list_free(&files->paths);
    string_list_free(&files->columns);
}

struct data_files data_files_of(char *const *path) {
    return (struct data_files){.paths = {.items = (char **)path, .count = 1}};
}
