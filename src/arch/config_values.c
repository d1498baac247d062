#include "arch/config_values.h"

#include "base/memory.h"
#include "base/model_json.h"

const json_t *config_given(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static status take_whole(int32_t *out, const json_t *value, const char *key, int32_t least,
                         int32_t most) {
    if (!value) return OK;
    const int64_t number = model_json_whole(value, most);
    if (number < least)
        return fail(STATUS_BAD_INPUT, "\"%s\" must be a whole number from %d to %d.", key, least,
                    most);
    *out = (int32_t)number;
    return OK;
}

status config_read_whole(int32_t *out, const json_t *object, const char *key, int32_t least,
                         int32_t most) {
    return take_whole(out, config_given(object, key), key, least, most);
}

status config_read_real(double *out, const json_t *object, const char *key, double limit) {
    const json_t *value = config_given(object, key);
    if (!value) return OK;
    const double number = json_number_value(value);
    if (!json_is_number(value) || number < 0 || number >= limit)
        return fail(STATUS_BAD_INPUT, "\"%s\" must be a number, at least 0 and below %g.", key,
                    limit);
    *out = number;
    return OK;
}

status config_read_flag(bool *out, const json_t *object, const char *key) {
    const json_t *value = config_given(object, key);
    if (value && !json_is_boolean(value))
        return fail(STATUS_BAD_INPUT, "\"%s\" must be true or false.", key);
    if (value) *out = json_is_true(value);
    return OK;
}

status config_read_text(const char **out, const json_t *object, const char *key) {
    const json_t *value = config_given(object, key);
    if (value && !json_is_string(value))
        return fail(STATUS_BAD_INPUT, "\"%s\" must be a string.", key);
    if (value) *out = json_string_value(value);
    return OK;
}

/* ---- Tokens ---- */

static status take_id(int32_t *out, const json_t *value, const char *key,
                      const struct architecture *a) {
    TRY(take_whole(out, value, key, 0, MOST_VOCABULARY));
    if (!value || *out < a->vocab_size) return OK;
    return fail(STATUS_BAD_INPUT, "\"%s\" is %d, past the \"vocab_size\" of %d.", key, *out,
                a->vocab_size);
}

status config_read_id(int32_t *out, const json_t *object, const char *key,
                      const struct architecture *a) {
    return take_id(out, config_given(object, key), key, a);
}

status config_read_end_ids(struct architecture *a, const json_t *object) {
    static const char key[] = "eos_token_id";
    const json_t *value = config_given(object, key);
    if (!value) return OK;
    if (json_array_size(value) > MOST_END_IDS)
        return fail(STATUS_BAD_INPUT, "\"%s\" lists more than the limit of %d ids.", key,
                    MOST_END_IDS);
    TRY(take_id(&a->end_id, json_array_size(value) ? json_array_get(value, 0) : value, key, a));
    struct end_ids *more = &a->more_end_ids;
    *more = (struct end_ids){0};
    for (size_t i = 1; i < json_array_size(value); i++) {
        int32_t id = 0;
        TRY(take_id(&id, json_array_get(value, i), key, a));
        if (id != a->end_id && !end_ids_have(more, id)) more->ids[more->count++] = id;
    }
    return OK;
}

json_t *config_end_ids(int32_t first, const struct end_ids *more) {
    json_auto_t *ids = json_pack("[i]", first);
    for (int32_t i = 0; i < more->count; i++)
        if (more->ids[i] != first) json_array_append_new(ids, json_integer(more->ids[i]));
    return json_array_size(ids) > 1 ? json_incref(ids) : json_integer(first);
}

/* ---- Activations ---- */

/* An activation is written under the first of its names. */
static const struct {
    const char *name;
    enum activation activation;
} activations[] = {
    {"relu", ACTIVATION_RELU},
    {"gelu_new", ACTIVATION_GELU_TANH},
    {"gelu", ACTIVATION_GELU_ERF},
    {"silu", ACTIVATION_SILU},
    {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
    {"swish", ACTIVATION_SILU},
};

const char *config_activation_name(enum activation activation) {
    size_t row = 0;
    while (activations[row].activation != activation) row++;
    return activations[row].name;
}

status config_find_activation(enum activation *out, const char *name, const char *key) {
    for (size_t i = 0; i < COUNT_OF(activations); i++) {
        *out = activations[i].activation;
        if (strcmp(name, activations[i].name) == 0) return OK;
    }
    return fail(STATUS_BAD_INPUT,
                "\"%s\" names the activation \"%s\". Those supported are relu, gelu, gelu_new and "
                "silu.",
                key, name);
}
