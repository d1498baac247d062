/* A manifest names the root of a B+tree. Manifest and nodes store their lists by column: all of one
 * field as LEB128 numbers, then all of the next. */
#include "io/tensors/ocdbt.h"

#include "base/auto.h"
#include "base/crc32c.h"
#include "base/memory.h"
#include "base/model_json.h"
#include "io/tensors/stored.h"

enum {
    NODE_LIMIT = 128 << 20, /* Orbax allows 100 MB. */
    NAME_LIMIT = 4096,      /* Of a key or a path. */
    /* Nodes may share children, so a small file could describe a vast tree. Every node, path and
     * key is charged to one budget of bytes. */
    TREE_LIMIT = 512 << 20,
    NODE_CHARGE = 4096,
    NAME_CHARGE = 256,
    MAGIC_BYTES = 4,
    ID_BYTES = 16,
};

static const char manifest_magic[] = "\x0c\xdb\x3a\x2a", node_magic[] = "\x0c\xdb\x20\xde";

/* ---- Columns. After damage, a cursor gives only zeros and NULL ---- */

struct cursor {
    const char *at, *end;
    bool *is_damaged;
};

static int64_t bytes_left(const struct cursor *cursor) {
    return *cursor->is_damaged ? 0 : cursor->end - cursor->at;
}

static const char *take_bytes(struct cursor *cursor, int64_t count) {
    *cursor->is_damaged |= count > bytes_left(cursor);
    if (*cursor->is_damaged) return NULL;
    cursor->at += count;
    return cursor->at - count;
}

static uint8_t take_byte(struct cursor *cursor) {
    const char *byte = take_bytes(cursor, 1);
    return byte ? (uint8_t)*byte : 0;
}

/* Gives STORED_MOST for any larger number, so that sums cannot overflow. */
static int64_t take_number(struct cursor *cursor) {
    uint64_t number = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        const uint8_t byte = take_byte(cursor);
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return number < STORED_MOST ? (int64_t)number : STORED_MOST;
    }
    *cursor->is_damaged = true;
    return 0;
}

static int64_t take_at_most(struct cursor *cursor, int64_t most) {
    const int64_t number = take_number(cursor);
    *cursor->is_damaged |= number > most;
    return *cursor->is_damaged ? 0 : number;
}

/* Passes over `count` numbers, and returns a cursor at the first. */
static struct cursor take_column(struct cursor *cursor, int64_t count) {
    const struct cursor column = *cursor;
    for (int64_t i = 0; i < count && !*cursor->is_damaged; i++) take_number(cursor);
    return column;
}

/* Strings that each share a start with the one before, and store only their own suffix. */
struct strings {
    struct cursor shared, lengths, suffixes;
    int64_t index, size;
    char text[NAME_LIMIT];
};

static void take_string_columns(struct strings *strings, struct cursor *cursor, int64_t count) {
    strings->shared = take_column(cursor, count - 1);
    strings->lengths = take_column(cursor, count);
}

static void take_suffixes(struct strings *strings, struct cursor *cursor, int64_t count) {
    strings->suffixes = *cursor;
    struct cursor lengths = strings->lengths;
    for (int64_t i = 0; i < count && !*cursor->is_damaged; i++)
        take_bytes(cursor, take_number(&lengths));
}

static void next_string(struct strings *strings) {
    const int64_t shared = strings->index++ ? take_at_most(&strings->shared, strings->size) : 0;
    const int64_t length = take_at_most(&strings->lengths, NAME_LIMIT - shared);
    const char *suffix = take_bytes(&strings->suffixes, length);
    if (suffix) memcpy(strings->text + shared, suffix, (size_t)length);
    strings->size = suffix ? shared + length : 0;
}

/* ---- What manifest and nodes have in common ---- */

struct walk {
    struct ocdbt *store;
    const char *folder, *prefix;
    int64_t budget;
};

/* A manifest or a node that is being read. */
struct part {
    const char *path;
    struct buffer body;
    struct cursor cursor;
    bool is_damaged;
    struct string_list files, bases; /* A node in a file inherits its base, a start of its path. */
    struct strings strings;
};

static void free_part(struct part **part) {
    buffer_free(&(*part)->body);
    string_list_free(&(*part)->files);
    string_list_free(&(*part)->bases);
    free(*part);
}

static status refuse_damage(const char *path, const char *cause) {
    return fail(STATUS_BAD_INPUT, "%s: the file is %s. " STORED_REMEDY, path, cause);
}

static status check_part(const struct part *part) {
    return part->is_damaged ? refuse_damage(part->path, "damaged: its index is not valid") : OK;
}

static status charge(struct walk *walk, size_t bytes) {
    walk->budget -= (int64_t)bytes;
    if (walk->budget >= 0) return OK;
    return fail(STATUS_BAD_INPUT, "%s: its index is larger than the limit of %d MiB.", walk->folder,
                TREE_LIMIT >> 20);
}

/* Gives the body of a magic number, a length, a version, a compression, the body and a checksum. */
static status open_envelope(struct part *part, const struct buffer *packed, const char *magic) {
    uint64_t length;
    uint32_t checksum;
    TRY(refuse_lfs_pointer(packed->bytes, packed->size, part->path));
    if (packed->size < MAGIC_BYTES + sizeof length + sizeof checksum)
        return refuse_damage(part->path, "cut short");
    if (memcmp(packed->bytes, magic, MAGIC_BYTES) != 0)
        return refuse_damage(part->path, "damaged, or is not in the OCDBT format");
    const size_t summed = packed->size - sizeof checksum;
    memcpy(&length, packed->bytes + MAGIC_BYTES, sizeof length);
    memcpy(&checksum, packed->bytes + summed, sizeof checksum);
    if (length > packed->size) return refuse_damage(part->path, "cut short or damaged");
    if (length != packed->size || checksum != crc32c(packed->bytes, summed))
        return refuse_damage(part->path, "damaged: its checksum is wrong");

    struct cursor rest = {packed->bytes + MAGIC_BYTES + sizeof length, packed->bytes + summed,
                          &part->is_damaged};
    const int64_t version = take_number(&rest), compression = take_number(&rest);
    if (version != 0 || compression > 1)
        return fail(STATUS_BAD_INPUT,
                    "%s: only version 0 of OCDBT, plain or packed by zstd, can be read.",
                    part->path);
    const struct extent body = {part->path, {0, bytes_left(&rest)}, rest.at};
    return extent_read(&part->body, body, compression == 1, NODE_LIMIT);
}

static status refuse_size(const char *path) {
    return fail(STATUS_BAD_INPUT, "%s: a node of its index is larger than the limit of %d MiB.",
                path, NODE_LIMIT >> 20);
}

static status open_part(struct part *part, struct walk *walk, const struct buffer *packed,
                        const char *magic) {
    TRY(open_envelope(part, packed, magic));
    if (part->body.size > NODE_LIMIT) return refuse_size(part->path);
    const char *body = buffer_text(&part->body);
    part->cursor = (struct cursor){body, body + part->body.size, &part->is_damaged};
    return charge(walk, NODE_CHARGE + packed->size + part->body.size);
}

static bool leaves_folder(const char *path) {
    AUTO_FREE char *enclosed = string_format("/%s/", path);
    return path[0] == '/' || strstr(enclosed, "/../");
}

static status take_file_table(struct part *part, struct walk *walk, const char *base) {
    struct cursor *cursor = &part->cursor;
    struct strings *names = &part->strings;
    const int64_t count = take_at_most(cursor, bytes_left(cursor));
    take_string_columns(names, cursor, count);
    struct cursor base_lengths = take_column(cursor, count);
    take_suffixes(names, cursor, count);
    for (int64_t i = 0; i < count && !part->is_damaged; i++) {
        next_string(names);
        const int64_t base_length = take_at_most(&base_lengths, names->size);
        AUTO_FREE char *path = string_format("%s%.*s", base, (int)names->size, names->text),
                       *inherited = string_format("%s%.*s", base, (int)base_length, names->text);
        if (leaves_folder(path))
            return fail(STATUS_BAD_INPUT, "%s: it names a file outside the checkpoint's folder.",
                        part->path);
        TRY(charge(walk, NAME_CHARGE + 2 * strlen(path)));
        string_list_add(&part->files, path);
        string_list_add(&part->bases, inherited);
    }
    names->index = 0;
    return check_part(part);
}

/* ---- The tree ---- */

/* Where a node is, and what it has from its parent. */
struct reference {
    int64_t file; /* In the parent's table. */
    struct range bytes;
    int height;
    const char *key_prefix;
};

static status walk_node(struct walk *walk, const struct part *parent, struct reference node);

/* The key of the part's next entry, as a new string. Past a zero byte nothing is of interest. */
static char *next_key(struct part *part, const char *key_prefix) {
    next_string(&part->strings);
    return string_format("%s%.*s", key_prefix, (int)part->strings.size, part->strings.text);
}

static int64_t take_file(struct cursor *column, const struct part *part) {
    return take_at_most(column, (int64_t)part->files.count - 1);
}

/* Takes over `key`. Keeps a copy of a value that is in memory, and of the path. */
static status add_entry(struct walk *walk, struct part *part, char *key, struct extent value) {
    struct ocdbt *store = walk->store;
    struct string_list *paths = &store->paths;
    if (!paths->count || strcmp(paths->items[paths->count - 1], value.path) != 0)
        string_list_add(paths, value.path);
    value.path = paths->items[paths->count - 1];
    const size_t size = (size_t)value.bytes.count;
    if (value.memory) value.memory = memcpy(memory_new(size + 1, 1), value.memory, size);
    part->is_damaged |= store->count && strcmp(store->entries[store->count - 1].key, key) >= 0;
    store->entries =
        memory_reserve(store->entries, &store->capacity, store->count + 1, sizeof *store->entries);
    store->entries[store->count++] = (struct ocdbt_entry){key, value};
    TRY(charge(walk, strlen(value.path)));
    return extent_check(value);
}

static status walk_leaf(struct walk *walk, struct part *part, int64_t count,
                        const char *key_prefix) {
    struct cursor *cursor = &part->cursor;
    take_suffixes(&part->strings, cursor, count);
    struct cursor lengths = take_column(cursor, count), kinds = *cursor;
    int64_t in_files = 0;
    for (int64_t i = 0; i < count; i++) in_files += take_at_most(cursor, 1);
    struct cursor files = take_column(cursor, in_files), offsets = take_column(cursor, in_files);
    for (int64_t i = 0; i < count && !part->is_damaged; i++) {
        AUTO_FREE char *key = next_key(part, key_prefix), *path = NULL;
        struct extent value = {.path = part->path, .bytes.count = take_number(&lengths)};
        if (take_number(&kinds) == 0) {
            value.memory = take_bytes(cursor, value.bytes.count);
        } else {
            const int64_t file = take_file(&files, part);
            value.bytes.first = take_number(&offsets);
            if (!part->is_damaged) path = path_join(walk->folder, part->files.items[file]);
            value.path = path;
        }
        TRY(charge(walk, NAME_CHARGE + strlen(key)));
        if (!part->is_damaged && string_starts_with(key, walk->prefix))
            TRY(add_entry(walk, part, string_copy(key), value));
    }
    return check_part(part);
}

static status walk_children(struct walk *walk, struct part *part, int64_t count,
                            struct reference node) {
    struct cursor *cursor = &part->cursor;
    struct cursor common_lengths = take_column(cursor, count);
    take_suffixes(&part->strings, cursor, count);
    struct cursor files = take_column(cursor, count), offsets = take_column(cursor, count);
    struct cursor lengths = take_column(cursor, count);
    for (int64_t i = 0; i < count && !part->is_damaged; i++) {
        next_string(&part->strings);
        const int common = (int)take_at_most(&common_lengths, part->strings.size);
        AUTO_FREE char *prefix =
            string_format("%s%.*s", node.key_prefix, common, part->strings.text);
        const struct reference child = {take_file(&files, part),
                                        {take_number(&offsets), take_number(&lengths)},
                                        node.height - 1,
                                        prefix};
        TRY(charge(walk, strlen(prefix)));
        const bool may_hold_keys =
            string_starts_with(prefix, walk->prefix) || string_starts_with(walk->prefix, prefix);
        if (may_hold_keys && !part->is_damaged) TRY(walk_node(walk, part, child));
    }
    return check_part(part);
}

static status read_node(struct part *part, struct walk *walk, struct range bytes) {
    const struct extent extent = {part->path, bytes, NULL};
    TRY(extent_check(extent));
    if (bytes.count > NODE_LIMIT) return refuse_size(part->path);
    AUTO(buffer_free) struct buffer packed = {0};
    TRY(extent_read(&packed, extent, false, NODE_LIMIT));
    return open_part(part, walk, &packed, node_magic);
}

static status walk_node(struct walk *walk, const struct part *parent, struct reference node) {
    AUTO_FREE char *path = path_join(walk->folder, parent->files.items[node.file]);
    AUTO(free_part) struct part *part = memory_new(1, sizeof *part);
    part->path = path;
    TRY(read_node(part, walk, node.bytes));
    if (take_byte(&part->cursor) != node.height) part->is_damaged = true;
    TRY(take_file_table(part, walk, parent->bases.items[node.file]));
    const int64_t count = take_at_most(&part->cursor, bytes_left(&part->cursor));
    take_string_columns(&part->strings, &part->cursor, count);
    return node.height ? walk_children(walk, part, count, node)
                       : walk_leaf(walk, part, count, node.key_prefix);
}

/* ---- The manifest ---- */

static status take_configuration(struct part *part) {
    struct cursor *cursor = &part->cursor;
    take_bytes(cursor, ID_BYTES);
    if (take_number(cursor) != 0)
        return fail(STATUS_BAD_INPUT,
                    "%s: its \"manifest_kind\" is \"numbered\", and only \"single\", which Orbax "
                    "writes, can be read.",
                    part->path);
    take_column(cursor, 2); /* The limits on inline values and on nodes. */
    take_byte(cursor);      /* The arity of the tree of versions. */
    if (take_number(cursor) == 1) take_bytes(cursor, sizeof(int32_t)); /* zstd's level. */
    return check_part(part);
}

static int64_t last_of_column(struct cursor *cursor, int64_t count) {
    take_column(cursor, count - 1);
    return take_number(cursor);
}

status ocdbt_open(struct ocdbt *out, const char *folder, const char *prefix) {
    *out = (struct ocdbt){0};
    struct walk walk = {out, folder, prefix, TREE_LIMIT};
    AUTO_FREE char *path = path_join(folder, OCDBT_MANIFEST);
    AUTO(free_part) struct part *part = memory_new(1, sizeof *part);
    part->path = path;
    AUTO(buffer_free) struct buffer packed = {0};
    TRY(file_read(&packed, path, NODE_LIMIT));
    TRY(open_part(part, &walk, &packed, manifest_magic));
    TRY(take_configuration(part));
    TRY(take_file_table(part, &walk, ""));

    struct cursor *cursor = &part->cursor;
    const int64_t versions = take_at_most(cursor, bytes_left(cursor));
    if (versions == 0) return check_part(part);
    take_column(cursor, versions); /* Their numbers. The last is the newest. */
    take_bytes(cursor, versions - 1);
    struct reference root = {.height = take_byte(cursor), .key_prefix = ""};
    take_column(cursor, versions - 1);
    root.file = take_file(cursor, part);
    root.bytes.first = last_of_column(cursor, versions);
    root.bytes.count = last_of_column(cursor, versions);
    TRY(check_part(part));
    const bool is_empty = !part->files.items[root.file][0];
    return is_empty ? OK : walk_node(&walk, part, root);
}

void ocdbt_close(struct ocdbt *store) {
    for (size_t i = 0; i < store->count; i++) {
        free(store->entries[i].key);
        free((void *)store->entries[i].value.memory);
    }
    free(store->entries);
    string_list_free(&store->paths);
}

static int compare_key(const void *key, const void *entry) {
    return strcmp(key, ((const struct ocdbt_entry *)entry)->key);
}

const struct extent *ocdbt_find(const struct ocdbt *store, const char *key) {
    const struct ocdbt_entry *entry =
        store->count ? bsearch(key, store->entries, store->count, sizeof *entry, compare_key)
                     : NULL;
    return entry ? &entry->value : NULL;
}
