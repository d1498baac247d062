/* records.h: the records of a TFRecord file, plain or under gzip or zstd, with their checksums
 * verified. */
#pragma once
#include "base/protobuf.h"

struct tfrecords;

/* Later refuses any record of over `limit` bytes. `path` must outlive the result. */
struct tfrecords *tfrecords_open(const char *path, size_t limit);
/* Accepts NULL. */
void tfrecords_close(struct tfrecords *self);
/* `record` lasts until the next call. Its bytes are NULL after the last. */
status tfrecords_next(struct tfrecords *self, struct span *record);
