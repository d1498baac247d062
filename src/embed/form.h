/* form.h: how rows become tokens, and which of their positions have vectors: embed.form. */
#pragma once
#include "data/rows/cleaning.h"
#include "data/rows/dataset.h"
#include "embed/residues.h"
#include "weights/model_source.h"

enum padding {
    PADDING_NONE,
    PADDING_ATTENDED, /* Pad tokens are tokens like any other. */
    PADDING_MASKED,   /* They are queries, but no keys. */
    PADDING_ZEROS,    /* They are not encoded, and their vectors are zeros. */
};

struct form {
    enum embed_form kind;
    const char *name;
    struct encoding encoding; /* Its limit is also the padded length. */
    enum padding padding;
    char *prompt;
    struct cleaning cleaning;
    bool is_protein;
    struct residues residues;
    /* The first and last positions that the pooling leaves out. A protein's have no vectors. */
    int32_t leading, trailing;
};

/* Whether the settings alone say that each token gets a vector. */
bool form_keeps_tokens(const struct embed_settings *embed);
/* Refuses settings that do not go with the form. Free it whether or not this fails. */
status form_choose(struct form *form, const struct settings *settings, struct row_format format,
                   const struct model_source *model, bool reads_fasta);
void form_free(struct form *form);
/* Adds the row's example, which has no padding. Safe to call from several threads. */
status form_tokenize(const struct form *form, struct dataset *examples, struct stats *stats,
                     struct source_text source);
/* The tokens that the encoder sees of such an example. */
int32_t form_encoded_length(const struct form *form, int32_t length);
/* Its positions whose vectors are stored, without any zeros after them. */
struct range form_stored_positions(const struct form *form, int32_t length);
/* Appends all that decides the vectors, for a fingerprint. */
void form_describe(const struct form *form, struct buffer *bytes);
