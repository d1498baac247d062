#include "weights/hf/card_file.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#define MARK "<!-- t5mpi replaces this card until it is edited: "

enum { CARD_LIMIT = 16 << 20 };

static char *signature_of(const char *text, size_t size) {
    return string_format(MARK "%08" PRIx32 " -->\n", XXH32(text, size, 0));
}

void card_file_sign(struct buffer *text) {
    AUTO_FREE char *signature = signature_of(text->bytes, text->size);
    buffer_printf(text, "%s", signature);
}

bool card_file_read(struct buffer *text, const char *folder) {
    AUTO_FREE char *path = path_join(folder, CARD_FILE);
    return file_read(text, path, CARD_LIMIT).code == STATUS_OK && strstr(buffer_text(text), MARK);
}

static bool is_unchanged(const char *folder) {
    AUTO(buffer_free) struct buffer text = {0};
    if (!card_file_read(&text, folder)) return false;
    const char *last = strstr(text.bytes, MARK);
    for (const char *next; (next = strstr(last + 1, MARK));) last = next;
    AUTO_FREE char *signature = signature_of(text.bytes, (size_t)(last - text.bytes));
    return strcmp(last, signature) == 0;
}

bool card_file_may_replace(const char *folder) {
    if (!folder_holds(folder, CARD_FILE) || is_unchanged(folder)) return true;
    log_warning("%s/" CARD_FILE " is your own or has been edited, so it stays, and may describe "
                "other weights. For a new model card, move it away and export again.",
                folder);
    return false;
}

status card_file_replace(const char *folder, const struct buffer *text) {
    AUTO_FREE char *path = path_join(folder, CARD_FILE);
    return card_file_may_replace(folder) ? file_replace(path, text->bytes, text->size) : OK;
}
