/* settings_show [INPUT] [key=value ...] prints the settings as settings.toml has them.
 * settings_show --reference prints the tables of docs/reference/settings.md. */
#include "base/log.h"
#include "settings/settings.h"

#include <stdio.h>
#include <string.h>

static status show(struct buffer *text, int count, char **words) {
    if (count == 1 && strcmp(words[0], "--reference") == 0) {
        settings_reference(text);
        return OK;
    }
    const int has_input = count > 0 && !strchr(words[0], '=');
    struct settings *settings;
    TRY(settings_load(&settings, has_input ? words[0] : NULL, words + has_input,
                      count - has_input));
    settings_to_toml(settings, text);
    settings_free(settings);
    return OK;
}

int main(int argc, char **argv) {
    struct buffer text = {0};
    const status result = show(&text, argc - 1, argv + 1);
    fputs(buffer_text(&text), stdout);
    buffer_free(&text);
    if (result.code == STATUS_OK) return 0;
    log_error("%s", result.message);
    return result.code == STATUS_BAD_INPUT ? 2 : 1;
}
