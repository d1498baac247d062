/* A folder offers its subfolders and its groups of shards. Their names say which split each is, as
 * in train/, train-00000-of-00004.parquet, squad-train.tfrecord-00000-of-00001 or dev-v1.1.json. */
#include "io/table/splits.h"

#include "base/memory.h"
#include "base/model_json.h"
#include "io/table/kinds.h"
#include "io/table/notes.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <strings.h>

enum { MOST_LEVELS = 8, STATE_LIMIT = 64 << 20 };

static const struct role {
    const char *setting, *words[4];
    bool takes_any; /* A lone split will do, whatever it is called. */
} roles[] = {
    {"data.train", {"train", "training"}, false},
    {"data.validation", {"validation", "valid", "val", "dev"}, false},
    {"data.test", {"test", "testing"}, false},
    {"predict.input", {"test", "testing"}, true},
};

/* What `datasets` and TFDS keep beside the rows. */
static const char *const metadata_files[] = {"dataset_dict.json",  "dataset_info.json",
                                             "dataset_infos.json", "features.json",
                                             "metadata.json",      "state.json"};

struct offer {
    char *name;      /* Of the subfolder, or of the files less their numbers and extension. */
    char *extension; /* NULL for a subfolder. */
    struct string_list files; /* In order. */
    long declared; /* The 4 of 00000-of-00004; 0 without, and -1 if the files disagree. */
};

struct offers {
    struct offer *items;
    size_t count, capacity;
    bool has_files;
};

static void offers_free(struct offers *offers) {
    for (size_t i = 0; i < offers->count; i++) {
        free(offers->items[i].name);
        free(offers->items[i].extension);
        string_list_free(&offers->items[i].files);
    }
    free(offers->items);
}

/* ---- What a folder offers ---- */

static struct offer *offer_named(struct offers *offers, const char *name, const char *extension) {
    for (struct offer *o = offers->items; extension && o && o < offers->items + offers->count; o++)
        if (o->extension && strcmp(o->name, name) == 0 && strcmp(o->extension, extension) == 0)
            return o;
    offers->items =
        memory_reserve(offers->items, &offers->capacity, offers->count + 1, sizeof *offers->items);
    struct offer *added = &offers->items[offers->count++];
    *added = (struct offer){.name = string_copy(name), .extension = string_copy(extension)};
    return added;
}

static size_t digits_at(const char *text) { return strspn(text, "0123456789"); }

/* Dask writes part.0.parquet, but the dot of v1.1 is inside a number. */
static bool follows_separator(const char *name, size_t at) {
    return at == 0 || strchr("-_", name[at - 1]) ||
           (at > 1 && name[at - 1] == '.' && !isdigit((unsigned char)name[at - 2]));
}

/* Where the file's own number starts: before -of-, or else a long number or a last one. A name may
 * be all number, as 000_00001 and pyarrow's random ones are. */
static size_t number_start(const char *name, size_t stem_length, long *declared) {
    enum { LONG_NUMBER = 5 };
    const char *of = strstr(name, "-of-");
    *declared = of && digits_at(of + 4) ? strtol(of + 4, NULL, 10) : 0;
    size_t at = *declared ? (size_t)(of - name) : 0;
    while (at && isdigit((unsigned char)name[at - 1])) at--;
    if (*declared) return at;
    if (strspn(name, "0123456789abcdef-_") == stem_length &&
        strcspn(name, "0123456789") < stem_length)
        return 0;
    for (; at < stem_length; at++)
        if (follows_separator(name, at) &&
            (digits_at(name + at) >= LONG_NUMBER || at + digits_at(name + at) == stem_length))
            break;
    return at;
}

static void offer_file(struct offers *offers, const char *name, const char *path) {
    const size_t stem_length = table_stem_length(name);
    long declared;
    size_t length = number_start(name, stem_length, &declared);
    if (length > stem_length) length = stem_length;
    while (length && strchr("-_.", name[length - 1])) length--;
    const char *end = name + stem_length;
    AUTO_FREE char *stem = string_format("%.*s", (int)length, name),
                   *extension = string_format("%.*s", (int)strcspn(end, "-"), end);
    struct offer *offer = offer_named(offers, stem, extension);
    offer->declared = offer->files.count == 0 || offer->declared == declared ? declared : -1;
    string_list_add(&offer->files, path);
    offers->has_files = true;
}

static bool is_data(const char *name) {
    for (size_t i = 0; i < COUNT_OF(metadata_files); i++)
        if (strcmp(name, metadata_files[i]) == 0) return false;
    if (string_ends_with(name, ".labels.txt") || string_ends_with(name, ".vocab.txt") ||
        string_starts_with(name, "cache-") || strncasecmp(name, "readme", 6) == 0 ||
        strncasecmp(name, "license", 7) == 0)
        return false;
    return table_stem_length(name) < strlen(name) || table_name_is_shard(name);
}

/* Hidden names, Spark's _SUCCESS, and the unfinished builds of TFDS and `datasets`. */
static int is_listed(const struct dirent *entry) {
    return !strchr("._", entry->d_name[0]) && !strstr(entry->d_name, "incomplete");
}

static status read_offers(struct offers *offers, const char *folder) {
    AUTO_FREE struct dirent **entries = NULL;
    /* The order of rows is part of a run: part-2 precedes part-10, in any locale. */
    const int count = scandir(folder, &entries, is_listed, versionsort);
    if (count < 0)
        return fail(STATUS_BAD_INPUT, "%s: cannot open it: %s.", folder, strerror(errno));
    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];
        AUTO_FREE char *path = path_join(folder, entry->d_name);
        if (path_is_folder(path))
            offer_named(offers, entry->d_name, NULL);
        else if (is_data(entry->d_name))
            offer_file(offers, entry->d_name, path);
    }
    return OK;
}

/* ---- Choosing ---- */

enum fit { FIT_NONE, FIT_WORD, FIT_END, FIT_WHOLE };

/* "train" is a word of "train_sft", and the end of "squad-train". */
static enum fit fit_of(const char *name, const char *split) {
    enum fit best = strcasecmp(name, split) == 0 ? FIT_WHOLE : FIT_NONE;
    for (const char *at = name; *split && best < FIT_END && (at = strcasestr(at, split)); at++) {
        const char after = at[strlen(split)];
        if ((at > name && isalnum((unsigned char)at[-1])) || isalnum((unsigned char)after))
            continue;
        best = !after && at[-1] == '-' ? FIT_END : FIT_WORD;
    }
    return best;
}

static enum fit fit_for(const char *name, const struct role *role) {
    enum fit best = FIT_NONE;
    for (size_t i = 0; i < COUNT_OF(role->words) && role->words[i]; i++) {
        const enum fit fit = fit_of(name, role->words[i]);
        if (fit > best) best = fit;
    }
    return best;
}

static bool names_a_split(const char *name) {
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (fit_for(name, &roles[i])) return true;
    return false;
}

static bool has_splits(const char *folder) {
    AUTO(offers_free) struct offers offers = {0};
    if (read_offers(&offers, folder).code != STATUS_OK) return false;
    for (size_t i = 0; i < offers.count; i++)
        if (names_a_split(offers.items[i].name)) return true;
    return false;
}

/* Subfolders such as lang=de and lang=en are one table, unless they are its splits. */
static bool are_partitions(const struct offers *offers) {
    for (const struct offer *o = offers->items; o < offers->items + offers->count; o++)
        if (o->extension || !strchr(o->name, '=') || names_a_split(o->name)) return false;
    return true;
}

/* The one offer that fits best, if there is one. A subfolder beside files counts only by name. */
static const struct offer *best_offer(const struct offers *offers, const struct role *role,
                                      enum fit *best) {
    const struct offer *chosen = NULL;
    size_t equals = 0;
    *best = FIT_NONE;
    for (size_t i = 0; i < offers->count; i++) {
        const struct offer *offer = &offers->items[i];
        const enum fit fit = fit_for(offer->name, role);
        if (fit < *best || (!fit && offers->has_files && !offer->extension)) continue;
        equals = fit > *best ? 1 : equals + 1;
        *best = fit;
        chosen = offer;
    }
    return equals == 1 ? chosen : NULL;
}

static status refuse_choice(const char *folder, const struct offers *offers,
                            const struct role *role) {
    AUTO(string_list_free) struct string_list names = {0};
    for (const struct offer *o = offers->items; o < offers->items + offers->count; o++) {
        AUTO_FREE char *name = string_format("%s%s", o->name, o->extension ? o->extension : "/");
        string_list_add(&names, name);
    }
    AUTO_FREE char *wanted = role->words[0]
                                 ? string_format("no single split \"%s\"", role->words[0])
                                 : string_copy("several parts");
    return fail(STATUS_BAD_INPUT,
                "%s: is a folder with %s: it has %s. Name one, as in \"%s/%s\", or name the files.",
                folder, wanted, excerpt_of_list(&names).text, folder, offers->items[0].name);
}

static status take_files(struct string_list *shards, const char *folder,
                         const struct offer *offer) {
    if (offer->declared < 0)
        return fail(STATUS_BAD_INPUT,
                    "%s: the shards of \"%s\" disagree on how many there are, so some are left "
                    "from another version. Remove those, or name the files.",
                    folder, offer->name);
    if (offer->declared && (size_t)offer->declared != offer->files.count)
        return fail(STATUS_BAD_INPUT,
                    "%s: \"%s\" should have %ld shards like %s, but has %zu. Copy or download "
                    "those that are missing, or name the files to read, as in \"%s/%s*\".",
                    folder, offer->name, offer->declared, path_name(offer->files.items[0]),
                    offer->files.count, folder, offer->name);
    for (size_t i = 0; i < offer->files.count; i++) string_list_add(shards, offer->files.items[i]);
    return OK;
}

/* save_to_disk names the shards in state.json, and leaves those of an earlier save beside them. */
static status take_saved_files(struct string_list *shards, const char *folder) {
    AUTO_FREE char *path = path_join(folder, "state.json");
    json_auto_t *state = NULL;
    TRY(model_json_read(&state, path, STATE_LIMIT));
    size_t index;
    const json_t *file;
    json_array_foreach(json_object_get(state, "_data_files"), index, file) {
        AUTO_FREE char *shard = path_join(folder, path_name(model_json_text(file, "filename")));
        if (!path_exists(shard) || path_is_folder(shard))
            return fail(STATUS_BAD_INPUT,
                        "%s: this shard is missing, though state.json lists it. Copy or save the "
                        "data set again.",
                        shard);
        string_list_add(shards, shard);
    }
    if (shards->count) return OK;
    return fail(STATUS_BAD_INPUT, "%s: lists no files, so this split has no rows. Name another.",
                path);
}

/* A role without a setting stands for a split that the user has named, or for none. */
static status take_split(struct string_list *shards, const char *folder, const struct role *role,
                         int level) {
    static const struct role any = {.takes_any = true};
    const bool is_named = !role->setting && role->words[0];
    if (!is_named && folder_holds(folder, "state.json") &&
        folder_holds(folder, "dataset_info.json"))
        return take_saved_files(shards, folder);
    AUTO(offers_free) struct offers offers = {0};
    TRY(read_offers(&offers, folder));
    if (offers.count == 0 || level == MOST_LEVELS) return OK;
    enum fit fit;
    const struct offer *offer = best_offer(&offers, role, &fit);
    /* The hub keeps the splits in data/, and strays such as requirements.txt beside it. */
    AUTO_FREE char *data = path_join(folder, "data");
    if (!fit && has_splits(data)) return take_split(shards, data, role, level + 1);
    if (!fit && !is_named && are_partitions(&offers)) {
        for (const struct offer *o = offers.items; o < offers.items + offers.count; o++) {
            AUTO_FREE char *partition = path_join(folder, o->name);
            TRY(take_split(shards, partition, role, level + 1));
        }
        return OK;
    }
    if (!offer || (!fit && !role->takes_any &&
                   (names_a_split(offer->name) || (is_named && offer->extension))))
        return refuse_choice(folder, &offers, role);
    if (offer->extension) return take_files(shards, folder, offer);
    AUTO_FREE char *inner = path_join(folder, offer->name);
    return take_split(shards, inner, fit ? &any : role, level + 1);
}

/* The settings escape the wildcards in a folder's own name. NULL for a real pattern. */
static char *plain_path(const char *name) {
    if (path_exists(name)) return string_copy(name);
    char *path = memory_new(strlen(name) + 1, 1), *end = path;
    for (; *name && !strchr("*?[", *name); name++)
        *end++ = *name == '\\' && name[1] ? *++name : *name;
    if (!*name) return path;
    free(path);
    return NULL;
}

status splits_list_shards(struct string_list *shards, const char *pattern, const char *setting) {
    AUTO_FREE char *name = plain_path(pattern);
    if (!name) return OK;
    if (path_is_folder(name)) {
        struct role role = {.takes_any = true};
        for (size_t i = 0; setting && i < COUNT_OF(roles); i++)
            if (strcmp(setting, roles[i].setting) == 0) role = roles[i];
        return take_split(shards, name, &role, 0);
    }
    const char *split = path_name(name);
    AUTO_FREE char *folder = path_parent(name);
    if (path_exists(name) || !path_is_folder(folder) || strchr(split, '.') ||
        table_name_is_shard(split))
        return OK;
    return status_within(take_split(shards, folder, &(struct role){.words = {split}}, 0),
                         "%s: cannot open it: %s", name, strerror(ENOENT));
}
