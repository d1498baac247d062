/* state_dict.h: the tensors of a model's files, under transformers' names. Not collective. */
#pragma once
#include "io/tensors/tensor_file.h"

struct state_dict {
    struct tensor_file **files;
    size_t file_count;
    struct state_entry *entries; /* The tensors of all files, by name. */
    size_t count;
    char *prefix; /* What a wrapper, such as a Lightning module, has put before every name. */
};

/* Adds the files that hold the weights of `path`, which is a folder or is one such file. */
status state_dict_list_files(struct string_list *paths, const char *path);
/* Close `out` whether or not it fails. */
status state_dict_open(struct state_dict *out, const char *path);
void state_dict_close(struct state_dict *dict);
/* Returns the tensor called `name`, or NULL, and notes that the model accounts for it. */
const struct stored_tensor *state_dict_claim(struct state_dict *dict, const char *name);
/* Adds the names of the other tensors, without the prefix. */
void state_dict_list_unclaimed(struct string_list *names, const struct state_dict *dict);
