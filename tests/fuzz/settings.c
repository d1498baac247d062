/* Input files. The parts: the file, a base.toml that it may extend, and overrides. */
#include "settings/settings.h"
#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INPUT, BASE, FIRST_OVERRIDE };

/* A checkpoint stores its settings as text, so whatever is accepted must read back the same. */
static void require_round_trip(const struct settings *settings) {
    struct buffer text = {0};
    struct settings *again;
    settings_to_toml(settings, &text);
    status result = settings_from_toml(&again, text.bytes, "stored");
    if (result.code == STATUS_OK) result = settings_check_resume(settings, again, true);
    if (result.code != STATUS_OK) fprintf(stderr, "%s\n", result.message);
    REQUIRE(result.code == STATUS_OK);
    settings_free(again);
    buffer_free(&text);
}

void fuzz_one(const struct buffer parts[MOST_PARTS]) {
    char *overrides[MOST_PARTS];
    int count = 0;
    for (int i = FIRST_OVERRIDE; i < MOST_PARTS; i++)
        if (strchr(parts[i].bytes, '=')) overrides[count++] = parts[i].bytes;
    free(fuzz_write("base.toml", &parts[BASE]));
    char *path = fuzz_write("input.toml", &parts[INPUT]);
    struct settings *settings = NULL;
    if (fuzz_accepted(settings_load(&settings, path, overrides, count)))
        require_round_trip(settings);
    settings_free(settings);
    free(path);
}
