/* An Example holds Features, which holds entries of a name and a Feature, which holds one list. */
#include "io/tfrecord/example.h"

#include "base/auto.h"
#include "base/utf8.h"
#include "io/real_text.h"

#include <inttypes.h>
#include <string.h>

enum { ONLY_FIELD = 1, ENTRY_NAME = 1, ENTRY_FEATURE = 2 };
enum list_kind { LIST_OF_BYTES = 1, LIST_OF_FLOATS = 2, LIST_OF_INTEGERS = 3 };
/* A value of one byte takes a hundred in memory. docs/reference/data.md states the first. */
enum { MOST_VALUES = 1 << 20, MOST_NESTED = 16 };

struct decoder {
    json_t *features;
    struct example_choice choice;
    size_t values;
};

/* Each function below returns false for damage, or for too many values. */

static bool add(struct decoder *decoder, json_t *list, json_t *value) {
    json_array_append_new(list, value);
    return ++decoder->values <= MOST_VALUES;
}

static bool add_integer(struct decoder *decoder, json_t *list, uint64_t value) {
    return add(decoder, list, json_sprintf("%" PRId64, (int64_t)value));
}

/* Numbers come one to a field, or packed. */
static bool add_field(struct decoder *decoder, json_t *list, enum list_kind kind,
                      struct protobuf_field field) {
    struct span rest = field.body;
    if (field.is_varint) return kind == LIST_OF_INTEGERS && add_integer(decoder, list, field.value);
    if (kind == LIST_OF_BYTES)
        return add(decoder, list, json_stringn_nocheck(rest.bytes, rest.size));
    for (uint64_t value; kind == LIST_OF_INTEGERS && rest.size;)
        if (!protobuf_take_varint(&rest, &value) || !add_integer(decoder, list, value))
            return false;
    for (float value; rest.size >= sizeof value;
         rest.bytes += sizeof value, rest.size -= sizeof value) {
        memcpy(&value, rest.bytes, sizeof value);
        if (!add(decoder, list, real_text(value, true))) return false;
    }
    return rest.size == 0;
}

static bool read_feature(struct decoder *decoder, json_t *list, struct span feature) {
    for (struct protobuf_field kind, field; feature.size;) {
        if (!protobuf_take(&feature, &kind) || kind.is_varint || kind.number < LIST_OF_BYTES ||
            kind.number > LIST_OF_INTEGERS)
            return false;
        while (kind.body.size)
            if (!protobuf_take(&kind.body, &field) || field.number != ONLY_FIELD ||
                !add_field(decoder, list, (enum list_kind)kind.number, field))
                return false;
    }
    return true;
}

static bool read_entry(struct decoder *decoder, struct span entry) {
    struct span key = {"", 0}, feature = {"", 0};
    for (struct protobuf_field field; entry.size;) {
        if (!protobuf_take(&entry, &field) || field.is_varint) return false;
        if (field.number == ENTRY_NAME) key = field.body;
        if (field.number == ENTRY_FEATURE) feature = field.body;
    }
    if (!utf8_is_valid(key.bytes, key.size) || ++decoder->values > MOST_VALUES) return false;
    AUTO_FREE char *name = strndup(key.bytes, key.size);
    if (!decoder->choice.wants(decoder->choice.context, name))
        return json_object_set_new(decoder->features, name, json_null()) == 0;
    json_auto_t *list = json_array();
    return read_feature(decoder, list, feature) &&
           json_object_set(decoder->features, name,
                           json_array_size(list) == 1 ? json_array_get(list, 0) : list) == 0;
}

/* Other fields are passed over: a SequenceExample has its context where an Example has Features. */
static bool read_example(struct decoder *decoder, struct span example) {
    for (struct protobuf_field features, entry; example.size;) {
        if (!protobuf_take(&example, &features) || features.is_varint) return false;
        while (features.number == ONLY_FIELD && features.body.size)
            if (!protobuf_take(&features.body, &entry) || entry.number != ONLY_FIELD ||
                entry.is_varint || !read_entry(decoder, entry.body))
                return false;
    }
    return true;
}

status example_decode(json_t *features, struct span example, struct example_choice choice) {
    struct decoder decoder = {features, choice, 0};
    if (read_example(&decoder, example)) return OK;
    if (decoder.values > MOST_VALUES)
        return fail(STATUS_BAD_INPUT,
                    "this record has more values than the limit of %d. Split it into rows.",
                    MOST_VALUES);
    return fail(STATUS_BAD_INPUT,
                "this record is not a tf.Example, which is what t5mpi reads from a "
                "TFRecord file. Write the rows as such, or as JSON Lines.");
}

static void nest(json_t *object, char *name, json_t *value) {
    int depth = 0;
    for (char *slash; (slash = strchr(name, '/')) && depth++ < MOST_NESTED; name = slash + 1) {
        *slash = '\0';
        if (!json_object_get(object, name)) json_object_set_new(object, name, json_object());
        object = json_object_get(object, name);
    }
    if (json_is_object(object) && !json_object_get(object, name))
        json_object_set(object, name, value);
}

void example_nest(json_t *features) {
    json_auto_t *nested = json_object();
    const char *key;
    json_t *value;
    json_object_foreach(features, key, value) {
        AUTO_FREE char *name = strchr(key, '/') ? string_copy(key) : NULL;
        if (name) nest(nested, name, value);
    }
    json_object_update_missing(features, nested);
}
