/* residues.h: a protein as its models read it, with exactly one token for each residue. */
#pragma once
#include "tokenizer/tokenizer.h"

enum { RESIDUE_CHARACTERS = 128, MOST_RESIDUES = 65000 };

struct residue_rules {
    bool is_spaced;     /* A space stands between each two letters. */
    bool is_lower_case; /* As 3Di letters are. */
    const char *rare;   /* These are read as X. */
};

/* By ASCII character. */
struct residues {
    int32_t ids[RESIDUE_CHARACTERS]; /* -1 for one that is no residue, or is not one token. */
    int32_t unknown_id;
    const char *rare;
};

struct residues residues_of(const struct tokenizer *tokenizer, struct residue_rules rules);
/* Whether each of the 20 amino acids is a known token. */
bool residues_has_amino_acids(const struct residues *residues);
/* Appends the ids. White space, gaps and a stop at the end are no residues. */
status residues_encode(const struct residues *residues, struct token_list *ids,
                       const char *sequence);
