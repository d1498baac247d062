/* document.h: an input file as editors save it, parsed, or refused with the likely cause. */
#pragma once
#include "base/status.h"
#include "settings/literal.h"

/* Reads UTF-8, UTF-16 or Windows-1252, with any line ends. */
status document_read(struct literal *table, const char *path);
/* Parses UTF-8; `label` starts the message. */
status document_parse(struct literal *table, const char *text, const char *label);
