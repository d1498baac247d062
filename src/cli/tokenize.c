/* tokenize.c: lines of text to lines of ids, and back. */
#include "base/auto.h"
#include "base/files.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "io/hub/hub.h"
#include "tokenizer/tokenizer.h"
#include "weights/model_source.h"
#include "weights/peft/peft.h"
#include "weights/t5x/t5x.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char separators[] = " \t";
static const char byte_order_mark[] = "\xEF\xBB\xBF";

struct translator {
    const struct tokenizer *tokenizer;
    struct token_list tokens;
    struct buffer text;
};

static status encode_line(struct translator *translator, const char *line) {
    if (!utf8_is_valid(line, strlen(line)))
        return fail(STATUS_BAD_INPUT, "this is not UTF-8. Convert it first, as with iconv.");
    tokenizer_encode(translator->tokenizer, &translator->tokens, line);
    for (size_t i = 0; i < translator->tokens.count; i++)
        printf(i ? " %d" : "%d", translator->tokens.ids[i]);
    return OK;
}

static status decode_line(struct translator *translator, const char *line) {
    struct token_list *tokens = &translator->tokens;
    while (*(line += strspn(line, separators))) {
        const size_t length = strcspn(line, separators);
        if (strspn(line, "0123456789") != length || length > 9)
            return fail(STATUS_BAD_INPUT,
                        "\"%.*s\" is not an id. --decode takes whole numbers between spaces.",
                        (int)min_of((int64_t)length, 40), line);
        *token_list_extend(tokens, 1) = (int32_t)strtol(line, NULL, 10);
        line += length;
    }
    buffer_clear(&translator->text);
    tokenizer_decode(translator->tokenizer, &translator->text, tokens->ids, tokens->count);
    /* Bytes can spell a line end, which would put the output out of step with the input. */
    for (const char *at = buffer_text(&translator->text); *at; at++)
        putchar(*at == '\n' || *at == '\r' ? ' ' : *at);
    return OK;
}

static status translate_line(struct translator *translator, char *line, size_t length,
                             bool decodes) {
    if (strlen(line) != length)
        return fail(STATUS_BAD_INPUT, "it holds a NUL byte. Is it UTF-16? Convert it to UTF-8.");
    if (length > 0 && line[length - 1] == '\n') line[--length] = '\0';
    if (length > 0 && line[length - 1] == '\r') line[--length] = '\0';
    translator->tokens.count = 0;
    TRY(decodes ? decode_line(translator, line) : encode_line(translator, line));
    /* Each line goes out at once, for a program that waits for it. */
    return putchar('\n') == EOF || fflush(stdout) != 0 ? fail_errno("cannot write its result") : OK;
}

static status translate_input(const struct tokenizer *tokenizer, bool decodes) {
    struct translator translator = {.tokenizer = tokenizer};
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    status result = OK;
    for (size_t number = 1; result.code == STATUS_OK; number++) {
        const ssize_t length = getline(&line, &capacity, stdin);
        if (length < 0) break;
        const size_t mark =
            number == 1 && string_starts_with(line, byte_order_mark) ? strlen(byte_order_mark) : 0;
        result = translate_line(&translator, line + mark, (size_t)length - mark, decodes);
        result = status_within(result, "stdin:%zu", number);
    }
    if (ferror(stdin)) result = fail_errno("stdin: cannot read it");
    free(translator.tokens.ids);
    buffer_free(&translator.text);
    return result;
}

/* A run or checkpoint stores its tokenizer with the weights, T5X's follows from their shapes, and
 * an adapter may have only its base's. Any other is read alone. */
static bool needs_the_model(const char *model) {
    return folder_holds(model, "settings.toml") || string_ends_with(model, ".h5") ||
           t5x_is_checkpoint(model) ||
           (folder_holds(model, PEFT_CONFIG_FILE) && !folder_holds(model, "tokenizer_config.json"));
}

static status open_alone(struct tokenizer **out, const char *model) {
    AUTO_FREE char *folder = NULL;
    if (strcmp(model, "bytes") != 0 && !path_exists(model) && hub_is_name(model))
        TRY(hub_fetch(&folder, model, NULL, HUB_TOKENIZER, false));
    return tokenizer_open(out, folder ? folder : model);
}

status command_tokenize(const struct invocation *call) {
    const struct grid *grid = call->grid;
    const char *model = call->arguments.words.items[0];
    const bool decodes = arguments_option(&call->arguments, "--decode") != NULL;
    const bool leads = grid_is_leader(grid);
    bool has_weights = needs_the_model(model);
    grid_broadcast(grid, &has_weights, sizeof has_weights);
    AUTO(model_source_close) struct model_source source = {0};
    TRY(has_weights
            ? model_source_open(&source, grid, model)
            : grid_agree_patiently(grid, leads ? open_alone(&source.tokenizer, model) : OK));
    return grid_agree_patiently(grid, leads ? translate_input(source.tokenizer, decodes) : OK);
}
