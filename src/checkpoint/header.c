/* All of a checkpoint but its tensors: version, trainer state, configs, settings, tokenizer. */
#include "checkpoint/file.h"

#include "arch/config.h"
#include "base/auto.h"
#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A UTF-8 string of any length, which is a `char *` in memory. Close it with H5Tclose. */
static hid_t text_type(void) {
    const hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, H5T_VARIABLE);
    H5Tset_cset(type, H5T_CSET_UTF8);
    return type;
}

/* Close it with H5Tclose. */
static hid_t field_type(const struct train_state_field *field) {
    switch (field->kind) {
    case TRAIN_STATE_INTEGER: return H5Tcopy(H5T_NATIVE_INT64);
    case TRAIN_STATE_REAL: return H5Tcopy(H5T_NATIVE_DOUBLE);
    case TRAIN_STATE_FINGERPRINT: return H5Tcopy(H5T_NATIVE_UINT64);
    default: return text_type();
    }
}

/* ---- Writing ---- */

static void write_attribute(hid_t owner, const char *name, hid_t type, const void *value) {
    const hid_t space = H5Screate(H5S_SCALAR);
    const hid_t attribute = H5Acreate2(owner, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
    REQUIRE(H5Awrite(attribute, type, value) >= 0);
    H5Aclose(attribute);
    H5Sclose(space);
}

/* Closes `space`. */
static void write_dataset(hid_t group, const char *name, hid_t type, hid_t space,
                          const void *values) {
    const hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_obj_track_times(creation, false);
    const hid_t dataset = H5Dcreate2(group, name, type, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    REQUIRE(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) >= 0);
    H5Dclose(dataset);
    H5Pclose(creation);
    H5Sclose(space);
}

static void write_text(hid_t file, const char *name, const char *text) {
    const hid_t type = text_type();
    write_dataset(file, name, type, H5Screate(H5S_SCALAR), &text);
    H5Tclose(type);
}

static void write_train_state(hid_t file, const struct train_state *train_state) {
    const hid_t group = checkpoint_create_group(file, "progress");
    for (const struct train_state_field *field = train_state_fields; field->name; field++) {
        const char *member = (const char *)train_state + field->offset;
        const char *text = field->kind == TRAIN_STATE_ENDING
                               ? train_state_ending_name(train_state->ending)
                           : field->kind == TRAIN_STATE_TEXT ? member
                                                             : NULL;
        const hid_t type = field_type(field);
        write_attribute(group, field->name, type, text ? (const void *)&text : member);
        H5Tclose(type);
    }
    H5Gclose(group);
}

static void write_tokenizer(hid_t file, const struct tokenizer *tokenizer) {
    const hid_t group = checkpoint_create_group(file, "tokenizer");
    size_t count;
    const struct tokenizer_file *files = tokenizer_files(tokenizer, &count);
    for (size_t i = 0; i < count; i++) {
        const hsize_t size = files[i].contents.size;
        write_dataset(group, files[i].name, H5T_NATIVE_UINT8, H5Screate_simple(1, &size, NULL),
                      buffer_text(&files[i].contents));
    }
    H5Gclose(group);
}

/* 2 for what release 0.1 would misread, so that it refuses the file by its version. */
static int64_t version_needed(const struct checkpoint_header *header) {
    const bool is_plain_lora = !header->adapter.whole.count && !header->adapter.added_tokens.count;
    return is_plain_lora && !header->architecture.has_decoder_embedding &&
                   !header->architecture.is_encoder &&
                   tokenizer_suits_release_0_1(header->tokenizer)
               ? 1
               : 2;
}

void checkpoint_write_header(hid_t file, const struct checkpoint_header *header) {
    const int64_t version = version_needed(header);
    write_attribute(file, "format_version", H5T_NATIVE_INT64, &version);
    write_train_state(file, &header->train_state);
    AUTO(buffer_free) struct buffer config = {0};
    config_write(&config, &header->architecture);
    write_text(file, "config", buffer_text(&config));
    if (header->adapter.rank) {
        buffer_clear(&config);
        adapter_write(&config, &header->adapter);
        write_text(file, "adapter", config.bytes);
    }
    if (header->extras) write_text(file, "extras", header->extras);
    write_text(file, "settings", header->settings);
    write_tokenizer(file, header->tokenizer);
    H5Gclose(checkpoint_create_group(file, "parameters"));
    H5Gclose(checkpoint_create_group(file, "optimizer"));
}

/* ---- Reading. Users may have edited the file and its checksum, so shapes are checked ---- */

static status unreadable(const char *path, const char *name) {
    return fail(STATUS_DAMAGED, "%s: its \"%s\" is missing or cannot be read.", path, name);
}

/* The number of elements, or -1. Closes `space`. */
static int64_t count_elements(hid_t space) {
    const int64_t count = H5Sget_simple_extent_npoints(space);
    H5Sclose(space);
    return count;
}

static bool read_attribute(hid_t file, const char *owner, const char *name, hid_t type,
                           void *value) {
    const hid_t attribute = H5Aopen_by_name(file, owner, name, H5P_DEFAULT, H5P_DEFAULT);
    const bool is_read =
        count_elements(H5Aget_space(attribute)) == 1 && H5Aread(attribute, type, value) >= 0;
    H5Aclose(attribute);
    return is_read;
}

static status read_text(char **out, hid_t file, const char *name, const char *path) {
    const hid_t dataset = H5Dopen2(file, name, H5P_DEFAULT), type = text_type();
    char *text = NULL;
    if (count_elements(H5Dget_space(dataset)) == 1)
        H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, &text);
    *out = string_copy(text);
    H5free_memory(text);
    H5Tclose(type);
    H5Dclose(dataset);
    return *out ? OK : unreadable(path, name);
}

static bool read_field(struct train_state *train_state, hid_t file,
                       const struct train_state_field *field) {
    char *member = (char *)train_state + field->offset, *text = NULL;
    const bool is_text = field->kind == TRAIN_STATE_TEXT || field->kind == TRAIN_STATE_ENDING;
    const hid_t type = field_type(field);
    bool is_read =
        read_attribute(file, "progress", field->name, type, is_text ? (void *)&text : member);
    H5Tclose(type);
    if (text && field->kind == TRAIN_STATE_TEXT) snprintf(member, field->size, "%s", text);
    if (text && field->kind == TRAIN_STATE_ENDING)
        is_read = train_state_parse_ending(&train_state->ending, text);
    H5free_memory(text);
    return is_read;
}

/* A field that the file lacks came after the release that wrote it, and keeps its default. */
static status read_train_state(struct train_state *train_state, hid_t file, const char *path) {
    *train_state = train_state_defaults();
    for (const struct train_state_field *field = train_state_fields; field->name; field++)
        if (H5Aexists_by_name(file, "progress", field->name, H5P_DEFAULT) != 0 &&
            !read_field(train_state, file, field))
            return unreadable(path, field->name);
    return OK;
}

/* The architecture, and any LoRA adapter. */
static status read_configs(struct checkpoint_header *out, hid_t file, const char *path) {
    AUTO_FREE char *config = NULL, *adapter = NULL;
    TRY(read_text(&config, file, "config", path));
    TRY(config_parse(&out->architecture, config, strlen(config), path));
    if (H5Lexists(file, "adapter", H5P_DEFAULT) <= 0) return OK;
    TRY(read_text(&adapter, file, "adapter", path));
    return adapter_parse(&out->adapter, adapter, strlen(adapter), path);
}

static bool read_tokenizer_file(struct tokenizer_file *out, hid_t group, size_t index) {
    if (H5Lget_name_by_idx(group, ".", H5_INDEX_NAME, H5_ITER_INC, index, out->name,
                           sizeof out->name, H5P_DEFAULT) < 0)
        return false;
    const hid_t dataset = H5Dopen2(group, out->name, H5P_DEFAULT);
    const int64_t size = count_elements(H5Dget_space(dataset));
    bool is_read = size >= 0 && size <= INT32_MAX;
    if (is_read) {
        char *bytes = memory_new((size_t)size + 1, 1);
        out->contents = (struct buffer){bytes, (size_t)size, (size_t)size + 1};
        is_read = H5Dread(dataset, H5T_NATIVE_UINT8, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes) >= 0;
    }
    H5Dclose(dataset);
    return is_read;
}

static status read_tokenizer(struct tokenizer **out, hid_t file, const char *path) {
    const hid_t group = H5Gopen2(file, "tokenizer", H5P_DEFAULT);
    H5G_info_t info = {0};
    bool is_read = H5Gget_info(group, &info) >= 0;
    AUTO_FREE struct tokenizer_file *files = memory_new(info.nlinks, sizeof *files);
    for (size_t i = 0; is_read && i < info.nlinks; i++)
        is_read = read_tokenizer_file(&files[i], group, i);
    H5Gclose(group);
    const status result = is_read ? tokenizer_from_files(out, files, info.nlinks, path)
                                  : unreadable(path, "tokenizer");
    for (size_t i = 0; i < info.nlinks; i++) buffer_free(&files[i].contents);
    return result;
}

static status read_header(struct checkpoint_header *out, hid_t file, const char *path) {
    TRY(read_train_state(&out->train_state, file, path));
    TRY(read_configs(out, file, path));
    TRY(read_text(&out->settings, file, "settings", path));
    if (H5Lexists(file, "extras", H5P_DEFAULT) > 0)
        TRY(read_text(&out->extras, file, "extras", path));
    return read_tokenizer(&out->tokenizer, file, path);
}

status checkpoint_read_header(struct checkpoint_header *out, const char *path) {
    *out = (struct checkpoint_header){0};
    hid_t file;
    TRY(checkpoint_open(&file, path));
    const status result = read_header(out, file, path);
    H5Fclose(file);
    if (result.code != STATUS_OK) checkpoint_header_free(out);
    return result;
}

status checkpoint_read_train_state(struct train_state *out, const char *path) {
    hid_t file;
    TRY(checkpoint_open(&file, path));
    const status result = read_train_state(out, file, path);
    H5Fclose(file);
    return result;
}

status checkpoint_read_version(int64_t *out, const char *path) {
    hid_t file;
    TRY(checkpoint_open(&file, path));
    const bool is_read = read_attribute(file, ".", "format_version", H5T_NATIVE_INT64, out);
    H5Fclose(file);
    return is_read ? OK : unreadable(path, "format_version");
}

void checkpoint_header_free(struct checkpoint_header *header) {
    free(header->settings);
    free(header->extras);
    tokenizer_close(header->tokenizer);
    adapter_free(&header->adapter);
    *header = (struct checkpoint_header){0};
}

static status check_version(const char *path) {
    int64_t version = 0;
    TRY(checkpoint_read_version(&version, path));
    if (version <= CHECKPOINT_FORMAT_VERSION) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: a later t5mpi wrote this checkpoint, in format version %" PRId64
                "; this one reads up to version %d. Use that release or a newer one.",
                path, version, CHECKPOINT_FORMAT_VERSION);
}

status checkpoint_verify(const struct grid *grid, const char *path) {
    TRY(checksum_verify(grid, path, path, false));
    return ON_LEADER(grid, check_version(path));
}
