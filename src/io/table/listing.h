/* listing.h: from the names and globs of a setting to the tables that are read, in order. */
#pragma once
#include "base/data_files.h"
#include "io/table/kinds.h"

/* Fills `listed`, which starts empty, with globs and folders expanded and each file once. Files of
 * parallel lines come table by table. `setting` is as in splits.h. */
status listing_make(struct data_files *listed, const struct data_files *files, const char *setting);
/* Appends the files that the names and globs stand for, of whatever kind. */
status listing_expand(struct string_list *paths, const struct string_list *names,
                      const char *setting);

/* A table is one file, or a file of lines for each column. These take what listing_make gave. */
size_t listing_table_count(const struct data_files *listed);
/* It borrows from `listed`. */
struct data_files listing_table(const struct data_files *listed, size_t index);
/* Of the first table. */
enum table_kind listing_kind(const struct data_files *listed);
