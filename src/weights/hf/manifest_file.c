#include "weights/hf/manifest_file.h"

#include "base/log.h"
#include "base/model_json.h"
#include "weights/hf/extras.h"

json_t *manifest_file_read(const char *folder) {
    AUTO_FREE char *path = path_join(folder, MANIFEST_FILE);
    json_auto_t *root = file_starts_with(path, "{") ? json_load_file(path, 0, NULL) : NULL;
    return strcmp(model_json_text(root, "program"), "t5mpi") == 0 ? json_incref(root) : NULL;
}

bool manifest_file_may_replace(const char *folder) {
    json_auto_t *own = manifest_file_read(folder);
    if (own || !folder_holds(folder, MANIFEST_FILE)) return true;
    log_warning("%s/" MANIFEST_FILE
                " is not one that t5mpi wrote, so it stays. For a record of the "
                "run's version and data, move it away.",
                folder);
    return false;
}

void manifest_file_carry(char **extras, json_t *manifest) {
    json_auto_t *none = json_object();
    extras_set_part(extras, MANIFEST_FILE, manifest ? manifest : none);
}

void manifest_file_load(char **extras, const char *folder) {
    json_auto_t *manifest = manifest_file_read(folder);
    /* One with starts is a run's own, which names paths and hosts. */
    if (manifest && !json_object_get(manifest, "starts")) manifest_file_carry(extras, manifest);
}

status manifest_file_stage(struct staging *staging, const char *folder, const char *extras) {
    json_auto_t *manifest = extras_part(extras, MANIFEST_FILE);
    if (!json_object_size(manifest) || !manifest_file_may_replace(folder)) return OK;
    AUTO(buffer_free) struct buffer text = {0};
    model_json_write(&text, json_incref(manifest));
    return staging_add(staging, MANIFEST_FILE, &text);
}
