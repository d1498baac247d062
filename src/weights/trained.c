#include "weights/trained.h"

#include "base/auto.h"
#include "base/files.h"

#include <string.h>

struct settings *trained_settings(const struct model_source *model) {
    AUTO_FREE char *folder = path_absolute(model->description), *run = path_parent(folder);
    AUTO_FREE char *file = path_join(run, "settings.toml");
    struct settings *trained = NULL;
    if (model->settings)
        settings_from_toml(&trained, model->settings, model->description);
    else if (strcmp(path_name(folder), "model") == 0 && settings_is_run_file(file))
        settings_load(&trained, file, NULL, 0);
    return trained;
}
