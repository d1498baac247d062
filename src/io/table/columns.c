#include "io/table/columns.h"

#include "base/auto.h"
#include "io/table/json_path.h"

#include <string.h>

/* Makes `chosen` hold what the path needs of `member`, one of `columns`. Where the path goes astray
 * that is all of the member, so that the refusal can list what is there. */
static void choose(json_t *chosen, json_t *columns, json_t *member, const struct json_path *path,
                   size_t step) {
    while (step < path->count && !path->steps[step].key) step++;
    json_t *inner = step < path->count ? json_member(member, path->steps[step].key) : NULL, *column;
    const char *key;
    json_object_foreach(columns, key, column) {
        if (column != member) continue;
        if (!inner) json_object_set_nocheck(chosen, key, member);
        if (!json_object_get(chosen, key)) json_object_set_new_nocheck(chosen, key, json_object());
        if (json_object_get(chosen, key) != member)
            choose(json_object_get(chosen, key), member, inner, path, step + 1);
    }
}

static bool choose_records(json_t *chosen, json_t *columns, const char *records) {
    AUTO(json_path_free) struct json_path path = json_path_parse(records);
    json_t *member = path.steps[0].key ? json_member(columns, path.steps[0].key) : NULL;
    if (member) choose(chosen, columns, member, &path, path.count);
    return member != NULL;
}

status columns_choose(struct table_file *file, json_t *columns) {
    json_auto_t *chosen = json_object();
    if (file->records && !choose_records(chosen, columns, file->records)) file->records = NULL;
    for (size_t i = 0; i < file->fields->count; i++) {
        AUTO(json_path_free) struct json_path path = json_path_parse(file->fields->items[i]);
        size_t step;
        json_t *member = json_path_start(&path, columns, &step);
        if (member) choose(chosen, columns, member, &path, step);
        if (member || file->records) continue;
        return fail(STATUS_BAD_INPUT,
                    "%s: there is no column %s. The columns are %s. Name yours in data.source, "
                    "data.target and predict.keep.",
                    file->path, excerpt_of(path.text).text, json_keys_of(columns).text);
    }
    json_object_clear(columns);
    json_object_update(columns, chosen);
    return OK;
}

bool columns_need_feature(const struct table_file *file, const char *name) {
    json_auto_t *columns = json_pack("{sn s#n}", name, name, (int)strcspn(name, "/"));
    for (size_t i = 0; i < file->fields->count; i++) {
        AUTO(json_path_free) struct json_path path = json_path_parse(file->fields->items[i]);
        size_t step;
        if (json_path_start(&path, columns, &step)) return true;
    }
    return false;
}
