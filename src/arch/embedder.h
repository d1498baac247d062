/* embedder.h: what makes one vector of a text's encoded tokens, as sentence-transformers' modules
 * do: a pooling, and then any dense and normalizing modules. */
#pragma once
#include "arch/layer_spec.h"
#include "backend/ops.h"

struct json_t;

enum { MOST_VECTOR_MODULES = 6 };
#define POOLING_FOLDER "1_Pooling"

struct vector_module {
    int32_t width; /* Of a dense module's output; 0 for one that normalizes. */
    bool has_bias;
    enum vector_function function;
};

/* Zeroed, there is none, and each token keeps its own vector. */
struct embedder {
    int32_t pooling_count, module_count;
    enum pooling poolings[POOLING_COUNT]; /* Their results lie side by side. */
    bool skips_prompt;                    /* "include_prompt" is false. */
    struct vector_module modules[MOST_VECTOR_MODULES];
};

/* The width of the vectors after the pooling and so many modules. */
int32_t embedder_width(const struct embedder *embedder, int32_t d_model, int modules);
/* The folder of a module in an export, such as "2_Dense". Its parameters' names start with it. */
struct short_text embedder_module_folder(const struct embedder *embedder, int module);
/* Appends a LAYER_DENSE for each dense module, whose `block` is the module's index. */
void embedder_list_layers(struct layer_list *list, const struct embedder *embedder);

/* sentence-transformers' names: "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean" and
 * "lasttoken". An unknown name gives POOLING_COUNT. */
enum pooling pooling_named(const char *name);

/* Appends a module after the Transformer, given its class, such as "Dense", and its config.json. */
status embedder_add_module(struct embedder *embedder, int32_t d_model, const char *class_name,
                           const struct json_t *config);
/* The reverse: a new array of {"type": class, "config": config.json}, the pooling first. */
struct json_t *embedder_describe(const struct embedder *embedder, int32_t d_model);
