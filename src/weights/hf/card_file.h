/* card_file.h: the README.md of an export. Its last line has a hash of the rest, by which t5mpi
 * tells its own model card from one that a user has edited or written. For one rank. */
#pragma once
#include "base/strings.h"

#define CARD_FILE "README.md"

/* Appends that line. */
void card_file_sign(struct buffer *text);
/* False unless the folder has a card that t5mpi wrote. It may have been edited since. */
bool card_file_read(struct buffer *text, const char *folder);
/* True if the folder has no README.md, or an unchanged card. Otherwise it warns. */
bool card_file_may_replace(const char *folder);
/* Writes it if it may. */
status card_file_replace(const char *folder, const struct buffer *text);
