/* pairs.h: how a query and a document become one source, for a ranker. */
#pragma once
#include "data/rows/dataset.h"
#include "settings/settings.h"

/* Gives a new string: the field of data.source that gives way in a source that is too long. */
status pairs_document_field(char **name, const struct data_settings *data);
/* The bytes of data.source after its last field, such as " Relevant:". */
size_t pairs_cue_size(const struct data_settings *data);
/* The ids of rank.tokens. If there is only one, the second is -1. */
status pairs_token_ids(int32_t ids[2], const struct settings *settings,
                       const struct tokenizer *tokenizer);
