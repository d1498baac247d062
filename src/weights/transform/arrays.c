#include "weights/transform/readers.h"

#include "base/auto.h"
#include "base/memory.h"
#include "io/tensors/tensor_file.h"
#include "model/parameters.h"
#include "weights/transform/naming.h"

#include <stdlib.h>

struct array {
    struct weight_reader base;
    struct tensor_file *file;
};

static status read_array(struct weight_reader *base, tensor host, const struct param *param,
                         struct block block) {
    (void)param;
    return stored_read(host, ((struct array *)base)->file->tensors, block);
}

static void close_array(struct weight_reader *base) {
    tensor_file_close(((struct array *)base)->file);
    free(base);
}

static status add_array(struct weight_reader **weights, const struct param *param,
                        const char *path) {
    struct tensor_file *file;
    TRY(npy_open(&file, path));
    struct array *array = memory_new(1, sizeof *array);
    *array = (struct array){{.read = read_array, .close = close_array}, file};
    struct string_list name = {0};
    string_list_add(&name, param->name);
    *weights = weights_overlay(*weights, &array->base, name);
    return stored_check(file->tensors, param->rows, param->cols, param->is_vector, "the model");
}

status arrays_add(struct weight_reader **weights, const struct architecture *architecture,
                  const struct string_list *names, const struct string_list *paths,
                  const char *place) {
    AUTO_PARAMS struct params *params = params_whole(architecture, NULL);
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        const struct param *param = naming_find(params, name);
        if (!param) return naming_refuse(place, "model.arrays", name, params);
        TRY(status_within(add_array(weights, param, paths->items[i]), "%s: the array for %s", place,
                          name));
    }
    return OK;
}
