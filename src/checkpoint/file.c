#include "checkpoint/file.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const slot_names[SLOT_COUNT] = {
    [SLOT_M] = "m", [SLOT_V] = "v", [SLOT_ROW] = "row", [SLOT_COLUMN] = "column"};

hid_t checkpoint_access(void) {
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
#if H5_VERSION_GE(1, 12, 1) || (H5_VERS_MINOR == 10 && H5_VERS_RELEASE >= 7)
    H5Pset_file_locking(access, false, true);
#else
    setenv("HDF5_USE_FILE_LOCKING", "FALSE", 1);
#endif
    return access;
}

status checkpoint_open(hid_t *file, const char *path) {
    const hid_t access = checkpoint_access();
    *file = H5Fopen(path, H5F_ACC_RDONLY, access);
    H5Pclose(access);
    return *file < 0 ? fail(STATUS_IO, "%s: cannot open it as an HDF5 file.", path) : OK;
}

hid_t checkpoint_create_group(hid_t file, const char *name) {
    const hid_t creation = H5Pcreate(H5P_GROUP_CREATE);
    H5Pset_obj_track_times(creation, false);
    const hid_t group = H5Gcreate2(file, name, H5P_DEFAULT, creation, H5P_DEFAULT);
    H5Pclose(creation);
    return group;
}

struct saved_tensor saved_parameter(const struct param *param) {
    struct saved_tensor saved = {.rows = param->rows,
                                 .cols = param->cols,
                                 .is_vector = param->is_vector,
                                 .is_split = param_is_sharded(param, GRID_TP),
                                 .is_sharded = param_is_sharded(param, GRID_DP),
                                 .place = param->shard,
                                 .local = param->master};
    snprintf(saved.name, sizeof saved.name, "/parameters/%s", param->name);
    return saved;
}

struct saved_tensor saved_state(const struct param *param, enum optimizer_slot slot) {
    struct saved_tensor saved = saved_parameter(param);
    if (slot == SLOT_ROW || slot == SLOT_COLUMN) {
        const int64_t length = slot == SLOT_ROW ? param->rows : param->cols;
        saved = (struct saved_tensor){
            .rows = 1, .cols = length, .is_vector = true, .place = {{0, 1}, {0, length}}};
    }
    saved.local = param->state[slot];
    snprintf(saved.name, sizeof saved.name, "/optimizer/%s/%s", param->name, slot_names[slot]);
    return saved;
}

int saved_dimensions(hsize_t dimensions[2], const struct saved_tensor *saved, int64_t rows,
                     int64_t cols) {
    dimensions[0] = (hsize_t)(saved->is_vector ? cols : rows);
    dimensions[1] = (hsize_t)cols;
    return saved->is_vector ? 1 : 2;
}

hid_t saved_type(enum dtype type) {
    REQUIRE(type == DTYPE_F32 || type == DTYPE_F64);
    return type == DTYPE_F32 ? H5T_IEEE_F32LE : H5T_IEEE_F64LE;
}
