#include "io/table/splits.h"

status splits_list_shards(struct string_list *shards, const char *name, const char *setting) {
    (void)shards, (void)name, (void)setting;
    return OK;
}
