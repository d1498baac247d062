#include "embed/residues.h"

#include "base/utf8.h"
#include "io/table/notes.h"

#include <stdlib.h>
#include <string.h>

static const char no_residues[] = " \t\r\n\f\v-";

static bool is_capital(int character) { return character >= 'A' && character <= 'Z'; }

/* In a spaced text, the letter stands twice, so that the space is tokenized too. */
static int32_t id_of(const struct tokenizer *tokenizer, char letter, bool is_spaced) {
    const char text[] = {letter, is_spaced ? ' ' : '\0', letter, '\0'};
    struct token_list list = {0};
    tokenizer_encode_bare(tokenizer, &list, text);
    const bool fits = list.count == (is_spaced ? 2 : 1) && list.ids[0] == list.ids[list.count - 1];
    const int32_t id = fits ? list.ids[0] : -1;
    free(list.ids);
    return id;
}

struct residues residues_of(const struct tokenizer *tokenizer, struct residue_rules rules) {
    enum { TO_LOWER = 'a' - 'A' };
    struct residues residues = {.unknown_id = tokenizer_unknown_id(tokenizer), .rare = rules.rare};
    for (int character = 0; character < RESIDUE_CHARACTERS; character++) {
        int capital = is_capital(character - TO_LOWER) ? character - TO_LOWER : character;
        if (capital && strchr(rules.rare, capital)) capital = 'X';
        const char letter = (char)(rules.is_lower_case ? capital + TO_LOWER : capital);
        residues.ids[character] =
            is_capital(capital) ? id_of(tokenizer, letter, rules.is_spaced) : -1;
    }
    return residues;
}

bool residues_has_amino_acids(const struct residues *residues) {
    for (const char *letter = "ACDEFGHIKLMNPQRSTVWY"; *letter; letter++) {
        const int32_t id = residues->ids[(int)*letter];
        if (id < 0 || id == residues->unknown_id) return false;
    }
    return true;
}

static status refuse_residue(const struct residues *residues, const char *at, size_t position) {
    const char *end = at;
    const int32_t code = utf8_take(&end);
    char character[8] = {0};
    memcpy(character, at, (size_t)(end - at));
    if (!residues_has_amino_acids(residues))
        return fail(STATUS_BAD_INPUT,
                    "this sequence's count of tokens would not fit its residues: the tokenizer has "
                    "no single token for %s. Use a protein model with its own tokenizer, and the "
                    "embed.form that goes with it.",
                    excerpt_of(character).text);
    if (code >= RESIDUE_CHARACTERS || code < ' ')
        return fail(STATUS_BAD_INPUT, "%s, at position %zu of this sequence, is no residue.",
                    excerpt_of(character).text, position);
    return fail(STATUS_BAD_INPUT,
                "this sequence's count of tokens would not fit its residues: %s, at position %zu, "
                "is no residue of this model. Remove it, or have it read as X with "
                "embed.rare_residues = \"%.30s%s\".",
                excerpt_of(character).text, position, residues->rare, character);
}

status residues_encode(const struct residues *residues, struct token_list *ids,
                       const char *sequence) {
    size_t count = 0;
    for (const char *at = sequence; *(at += strspn(at, no_residues)); at++) {
        const unsigned char character = (unsigned char)*at;
        const int32_t id = character < RESIDUE_CHARACTERS ? residues->ids[character] : -1;
        if (id < 0 && character == '*' && !at[1 + strspn(at + 1, no_residues)]) break;
        if (id < 0) return refuse_residue(residues, at, count + 1);
        if (++count > MOST_RESIDUES)
            return fail(STATUS_BAD_INPUT,
                        "this sequence has more than the limit of %d residues. Split it.",
                        MOST_RESIDUES);
        token_list_append(ids, &id, 1);
    }
    return count ? OK : fail(STATUS_BAD_INPUT, "this sequence has no residues. Remove its row.");
}
