/* adopt.c: values that take the place of defaults once the model is open. */
#include "settings/parts.h"

#include "base/auto.h"

int settings_layer(const struct settings *settings, const char *key) {
    return provenance_of(settings, key)->layer;
}

status settings_adopt(struct settings *settings, const char *key, const char *word,
                      const char *place) {
    const struct option_spec *option = option_find(key);
    AUTO(literal_free) struct literal value = value_from_word(option, word);
    TRY(value_read(option_member(settings, option), option, &value));
    struct origin *origin = provenance_of(settings, key);
    free(origin->place);
    origin->place = string_copy(place);
    origin->derived = false;
    return OK;
}

status settings_check_adopted(const struct settings *settings) { return relations_check(settings); }
