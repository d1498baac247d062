/* config_values.h: the values of a config.json, checked. Each reader leaves `out` alone if `object`
 * is NULL or does not give the key, and its refusal names the key. */
#pragma once
#include "arch/architecture.h"

#include <jansson.h>

enum { MOST_WIDTH = 1 << 20, MOST_VOCABULARY = 1 << 22, MOST_HEADS = 4096, MOST_HEAD_SIZE = 4096 };

/* Marian's key. transformers' T5 has none, and goes by the tensors. */
#define SHARING_KEY "share_encoder_decoder_embeddings"

/* NULL for a key that is absent or null. */
const json_t *config_given(const json_t *object, const char *key);
status config_read_whole(int32_t *out, const json_t *object, const char *key, int32_t least,
                         int32_t most);
/* From 0 to just below `limit`. */
status config_read_real(double *out, const json_t *object, const char *key, double limit);
status config_read_flag(bool *out, const json_t *object, const char *key);
status config_read_text(const char **out, const json_t *object, const char *key);
/* These two follow the reading of a->vocab_size. "eos_token_id" is one id or a list. */
status config_read_id(int32_t *out, const json_t *object, const char *key,
                      const struct architecture *a);
status config_read_end_ids(struct architecture *a, const json_t *object);
/* A new value for that key: `first`, or a list if there are more. */
json_t *config_end_ids(int32_t first, const struct end_ids *more);

/* `key` is where the name stands. */
status config_find_activation(enum activation *out, const char *name, const char *key);
const char *config_activation_name(enum activation activation);
