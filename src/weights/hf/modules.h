/* modules.h: the files that make an encoder's folder one of sentence-transformers. Not collective.
 */
#pragma once
#include "io/tensors/module_list.h"
#include "param/weight_reader.h"
#include "weights/hf/staging.h"

/* Reads MODULES_FILE and its modules into the architecture. `dense` gets a reader of the dense
 * modules' tensors, which it adds to `names`; close it whether or not this fails. */
status modules_open(struct weight_reader **dense, struct string_list *names,
                    struct architecture *architecture, const char *folder);
/* Adds the paths of the files that modules_open and sentence_text_load read. */
void modules_list_files(struct string_list *paths, const char *folder);
/* Stages all of an export's modules but the dense ones' weights. */
status modules_stage(struct staging *staging, const struct architecture *architecture,
                     const char *extras);
