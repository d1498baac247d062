/* decoder.h: a file as pieces of UTF-8, however it is compressed and encoded. */
#pragma once
#include "base/status.h"

struct decoder;

/* `encoding` is for a file with no byte order mark; NULL means UTF-8. Refuses binary formats. Both
 * strings must outlive `out`, which needs closing even after a failure. */
status decoder_open(struct decoder **out, const char *path, const char *encoding);
/* Accepts NULL. */
void decoder_close(struct decoder *decoder);
/* Points `text` at the next piece, until the next call; it is empty at the end. A byte that is not
 * text is refused, with its line, once all before it has been given. */
status decoder_next(struct decoder *decoder, const char **text);
