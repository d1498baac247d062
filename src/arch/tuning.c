#include "arch/tuning.h"

#include <fnmatch.h>
#include <string.h>

bool tuning_freezes(const struct tuning *tuning, const char *tensor_name) {
    for (size_t i = 0; i < tuning->frozen.count; i++)
        if (fnmatch(tuning->frozen.items[i], tensor_name, 0) == 0) return true;
    return false;
}

bool tuning_target_names(const char *target, const char *tensor_name) {
    const size_t module = strlen(tensor_name) - strlen(".weight"), length = strlen(target);
    if (length > module) return false;
    const char *end = tensor_name + module - length;
    return memcmp(end, target, length) == 0 && (end == tensor_name || end[-1] == '.');
}

bool tuning_adapts(const struct tuning *tuning, const char *tensor_name) {
    for (size_t i = 0; i < tuning->targets.count && tuning->rank > 0; i++)
        if (tuning_target_names(tuning->targets.items[i], tensor_name)) return true;
    return false;
}

void tuning_free(struct tuning *tuning) {
    string_list_free(&tuning->frozen);
    string_list_free(&tuning->targets);
    string_list_free(&tuning->whole);
    *tuning = (struct tuning){0};
}
