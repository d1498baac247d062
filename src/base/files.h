/* files.h: paths and whole files. Functions that return a path return a new string. */
#pragma once
#include "base/status.h"
#include "base/strings.h"

#include <stdbool.h>
#include <stdint.h>

/* `name` inside `folder`; an absolute name stays as it is. */
char *path_join(const char *folder, const char *name);
/* The folder that holds `path`: "." for a bare name. */
char *path_parent(const char *path);
/* `path` from the root, whether or not it exists. */
char *path_absolute(const char *path);
/* The part after the last slash; points into `path`. */
const char *path_name(const char *path);
bool path_exists(const char *path);
bool path_is_folder(const char *path);
bool folder_holds(const char *folder, const char *name);
/* Where a write to `path` belongs: the end of any symbolic links, which need not exist. */
char *path_target(const char *path);
/* Like path_exists, for what another node has just made. A network file system may remember for a
 * minute that there was no such file, so this waits for as long as the folder lists the name. */
bool path_await(const char *path);

/* Appends the file's contents. A file that is absent or over `limit` bytes is bad input. */
status file_read(struct buffer *contents, const char *path, size_t limit);
/* False also if it is no regular file, or cannot be read. */
bool file_starts_with(const char *path, const char *text);
/* A hash of the contents. It heeds a stop. */
status file_hash(uint64_t *hash, const char *path);
/* Replaces the file in one synced step: a reader or a crash sees the old or the new. A symbolic
 * link stays, and its target is replaced. */
status file_replace(const char *path, const void *bytes, size_t size);
/* Transfer exactly `size` bytes at `offset`; `path` is for the message. */
status file_read_at(int descriptor, void *bytes, size_t size, int64_t offset, const char *path);
status file_write_at(int descriptor, const void *bytes, size_t size, int64_t offset,
                     const char *path);
/* Renames, then syncs the folder so that the new name survives a power cut. */
status file_rename(const char *from, const char *to);

/* Makes the folder and any missing parents. */
status folder_create(const char *path);
/* Removes a folder with all it holds, following no links. One that is absent is fine. */
status folder_remove(const char *path);
