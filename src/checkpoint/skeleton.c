/* Lays a checkpoint out in memory. HDF5 hangs or crashes once it has failed to write its own
 * metadata, so it is never left to put any on a disk. */
#include "checkpoint/file.h"

#include "base/auto.h"
#include "base/files.h"

#include <stdlib.h>

/* Room for metadata ahead of the tensors. The memory that a skeleton takes ends at its last byte of
 * metadata, so these are generous. */
enum { METADATA_BYTES = 8192, METADATA_BYTES_PER_TENSOR = 640 };

/* Through these four callbacks, the skeleton gets the memory of HDF5's file when that is closed. */
static void *resize_image(void *image, size_t size, H5FD_file_image_op_t why, void *context) {
    (void)why;
    struct skeleton *skeleton = context;
    skeleton->start = realloc(image, size);
    skeleton->start_bytes = size;
    return skeleton->start;
}

static herr_t keep_image(void *image, H5FD_file_image_op_t why, void *context) {
    (void)image, (void)why, (void)context;
    return 0;
}

static void *share_context(void *context) { return context; }

static herr_t keep_context(void *context) {
    (void)context;
    return 0;
}

/* An alignment of more than a value holds only for what is at least that large. */
static hid_t create_in_memory(struct skeleton *skeleton, hsize_t user_bytes, hsize_t metadata_bytes,
                              hsize_t alignment) {
    H5FD_file_image_callbacks_t callbacks = {.image_realloc = resize_image,
                                             .image_free = keep_image,
                                             .udata_copy = share_context,
                                             .udata_free = keep_context,
                                             .udata = skeleton};
    const hid_t access = checkpoint_access(), creation = H5Pcreate(H5P_FILE_CREATE);
    H5Pset_fapl_core(access, 1, false);
    H5Pset_file_image_callbacks(access, &callbacks);
    /* One format, whatever the library's release, that every reader since 1.8 knows. */
    H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18);
    H5Pset_meta_block_size(access, metadata_bytes);
    H5Pset_small_data_block_size(access, 0);
    H5Pset_alignment(access, alignment > sizeof(double) ? alignment : 1, alignment);
    H5Pset_userblock(creation, user_bytes);
    H5Pset_obj_track_times(creation, false);
    /* HDF5 would first read in any file that has the name. */
    const hid_t file = H5Fcreate("/dev/null/skeleton", H5F_ACC_TRUNC, creation, access);
    REQUIRE(file >= 0);
    H5Pclose(creation);
    H5Pclose(access);
    return file;
}

/* Groups that HDF5 makes in passing carry the time, and then equal states make unequal files. */
static void create_parent(hid_t file, const char *name) {
    AUTO_FREE char *parent = path_parent(name);
    if (H5Lexists(file, parent, H5P_DEFAULT) <= 0) H5Gclose(checkpoint_create_group(file, parent));
}

/* Returns the bytes of the file that the new dataset takes. Closes `space`. */
static struct range place_dataset(hid_t file, const char *name, hid_t type, hid_t space) {
    const hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY);
    H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER);
    H5Pset_obj_track_times(creation, false);
    const hid_t dataset = H5Dcreate2(file, name, type, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    REQUIRE(dataset >= 0);
    const struct range extent = {(int64_t)H5Dget_offset(dataset),
                                 (int64_t)H5Dget_storage_size(dataset)};
    H5Dclose(dataset);
    H5Sclose(space);
    H5Pclose(creation);
    return extent;
}

static void close_in_memory(struct skeleton *skeleton, hid_t file) {
    hsize_t file_bytes = 0;
    REQUIRE(H5Fget_filesize(file, &file_bytes) >= 0 && H5Fclose(file) >= 0);
    skeleton->file_bytes = (int64_t)file_bytes;
}

struct skeleton checkpoint_skeleton(const struct checkpoint_header *header,
                                    const struct saved_tensor *tensors, struct range *extents,
                                    size_t count) {
    struct skeleton skeleton = {0};
    const hid_t file =
        create_in_memory(&skeleton, CHECKSUM_HEADER_BYTES,
                         METADATA_BYTES + METADATA_BYTES_PER_TENSOR * count, sizeof(double));
    checkpoint_write_header(file, header);
    for (size_t i = 0; i < count; i++) {
        const struct saved_tensor *saved = &tensors[i];
        create_parent(file, saved->name);
        hsize_t dimensions[2];
        const int rank = saved_dimensions(dimensions, saved, saved->rows, saved->cols);
        extents[i] = place_dataset(file, saved->name, saved_type(saved->local.type),
                                   H5Screate_simple(rank, dimensions, NULL));
    }
    close_in_memory(&skeleton, file);
    return skeleton;
}

struct skeleton flat_skeleton(int64_t head_bytes, int64_t file_bytes) {
    struct skeleton skeleton = {0};
    const hid_t file = create_in_memory(&skeleton, 0, (hsize_t)head_bytes / 2, (hsize_t)head_bytes);
    const hsize_t length = (hsize_t)(file_bytes - head_bytes);
    const struct range extent =
        place_dataset(file, FLAT_DATASET, H5T_NATIVE_UINT8, H5Screate_simple(1, &length, NULL));
    close_in_memory(&skeleton, file);
    REQUIRE(extent.first == head_bytes && skeleton.file_bytes == file_bytes &&
            (int64_t)skeleton.start_bytes <= head_bytes);
    return skeleton;
}
