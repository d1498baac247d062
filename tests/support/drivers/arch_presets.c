/* Prints a JSON object that gives each preset's parameter count and config.json. */
#include "arch/config.h"
#include "model/parameters.h"
#include "param/params.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

int main(void) {
    struct buffer names = {0}, config = {0};
    architecture_list_presets(&names);
    printf("{");
    const char *separator = "";
    for (char *name = strtok(names.bytes, ", "); name; name = strtok(NULL, ", "), separator = ",") {
        struct architecture architecture;
        architecture_preset(&architecture, name);
        struct params *params = params_whole(&architecture, NULL);
        buffer_clear(&config);
        config_write(&config, &architecture);
        printf("%s\"%s\": [%" PRId64 ", %s]", separator, name, params_total(params), config.bytes);
        params_destroy(params);
    }
    printf("}\n");
    buffer_free(&config);
    buffer_free(&names);
    return 0;
}
