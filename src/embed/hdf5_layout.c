/* hdf5_layout.c: HDF5 writes only the structure, and before any vector, so a kill later on cannot
 * leave the file inconsistent. A million datasets do not fit in memory, as a checkpoint's do. */
#include "embed/arrays.h"

#include "base/memory.h"
#include "checkpoint/file.h"

#include <jansson.h>
#include <string.h>

/* HDF5 counts an object at its size on disk, and takes many times that in memory. */
enum { METADATA_CACHE_BYTES = 256 << 10, METADATA_BLOCK_BYTES = 4096 };

struct hdf5_layout {
    const char *path;
    hid_t file, dataset_creation;
    int64_t next_offset; /* 0 before the first dataset. */
};

static status refuse_to_write(const char *path) {
    return fail(STATUS_IO, "%s: cannot write it as an HDF5 file. Is the disk full?", path);
}

static hid_t text_type(size_t bytes) {
    const hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, bytes ? bytes : 1);
    H5Tset_strpad(type, H5T_STR_NULLPAD);
    H5Tset_cset(type, H5T_CSET_UTF8);
    return type;
}

/* HDF5 has no ready type of 16 bits before 1.14.4. */
static hid_t short_real_type(size_t exponent_bits) {
    const size_t sign_bit = 15, fraction_bits = sign_bit - exponent_bits;
    const hid_t type = H5Tcopy(H5T_IEEE_F32LE);
    H5Tset_fields(type, sign_bit, fraction_bits, exponent_bits, 0, fraction_bits);
    H5Tset_size(type, 2);
    H5Tset_ebias(type, ((size_t)1 << (exponent_bits - 1)) - 1);
    return type;
}

static hid_t element_type(const struct array *array) {
    if (array->role == ARRAY_KEYS) return text_type((size_t)array->element_bytes);
    if (array->role != ARRAY_VECTORS)
        return H5Tcopy(array->role == ARRAY_OFFSETS ? H5T_STD_I64LE : H5T_STD_U8LE);
    if (array->element_bytes == 2) return short_real_type(array->type == DTYPE_F16 ? 5 : 8);
    return H5Tcopy(saved_type(array->type));
}

static bool write_note(hid_t file, const char *name, const char *text) {
    const hid_t type = text_type(strlen(text)), space = H5Screate(H5S_SCALAR);
    const hid_t attribute = H5Acreate2(file, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
    const bool is_written = H5Awrite(attribute, type, text) >= 0;
    H5Aclose(attribute);
    H5Sclose(space);
    H5Tclose(type);
    return is_written;
}

static void limit_metadata_cache(hid_t access) {
    H5AC_cache_config_t cache = {.version = H5AC__CURR_CACHE_CONFIG_VERSION};
    H5Pget_mdc_config(access, &cache);
    cache.set_initial_size = true;
    cache.initial_size = cache.min_size = cache.max_size = METADATA_CACHE_BYTES;
    H5Pset_mdc_config(access, &cache);
}

status hdf5_layout_create(struct hdf5_layout **out, const char *path, int64_t data_bytes,
                          const json_t *notes) {
    const hid_t access = checkpoint_access(), creation = H5Pcreate(H5P_FILE_CREATE);
    H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18);
    H5Pset_meta_block_size(access, METADATA_BLOCK_BYTES);
    /* Datasets are cut from one block, in the order of their creation. */
    H5Pset_small_data_block_size(access, (hsize_t)data_bytes);
    limit_metadata_cache(access);
    H5Pset_obj_track_times(creation, false);
    H5Pset_link_creation_order(creation, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED);
    struct hdf5_layout *layout = *out = memory_new(1, sizeof *layout);
    *layout = (struct hdf5_layout){.path = path,
                                   .file = H5Fcreate(path, H5F_ACC_TRUNC, creation, access),
                                   .dataset_creation = H5Pcreate(H5P_DATASET_CREATE)};
    H5Pclose(creation);
    H5Pclose(access);
    H5Pset_alloc_time(layout->dataset_creation, H5D_ALLOC_TIME_EARLY);
    H5Pset_fill_time(layout->dataset_creation, H5D_FILL_TIME_NEVER);
    H5Pset_obj_track_times(layout->dataset_creation, false);
    bool is_written = layout->file >= 0;
    const char *name;
    const json_t *text;
    json_object_foreach((json_t *)notes, name, text) {
        is_written = is_written && write_note(layout->file, name, json_string_value(text));
    }
    return is_written ? OK : refuse_to_write(path);
}

status hdf5_layout_add(struct hdf5_layout *layout, const char *name, const struct array *array,
                       int64_t *offset) {
    hsize_t shape[COUNT_OF(array->shape)];
    for (int i = 0; i < array->dimensions; i++) shape[i] = (hsize_t)array->shape[i];
    const hid_t type = element_type(array),
                space = H5Screate_simple(array->dimensions, shape, NULL);
    const hid_t link = H5Pcreate(H5P_LINK_CREATE);
    H5Pset_char_encoding(link, H5T_CSET_UTF8);
    const hid_t dataset =
        H5Dcreate2(layout->file, name, type, space, link, layout->dataset_creation, H5P_DEFAULT);
    *offset = (int64_t)H5Dget_offset(dataset);
    const bool is_made = H5Dclose(dataset) >= 0;
    H5Pclose(link);
    H5Sclose(space);
    H5Tclose(type);
    if (!is_made) return refuse_to_write(layout->path);
    REQUIRE(!layout->next_offset || *offset == layout->next_offset);
    layout->next_offset = *offset + array_bytes(array);
    return OK;
}

status hdf5_layout_close(struct hdf5_layout *layout) {
    if (!layout) return OK;
    H5Pclose(layout->dataset_creation);
    const status closed = H5Fclose(layout->file) >= 0 ? OK : refuse_to_write(layout->path);
    free(layout);
    return closed;
}

bool hdf5_is_checkpoint(const char *path) {
    hid_t file;
    if (checkpoint_open(&file, path).code != STATUS_OK) return false;
    const bool has_version = H5Aexists(file, "format_version") > 0;
    H5Fclose(file);
    return has_version;
}
