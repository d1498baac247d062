#include "cli/inspect_text.h"

#include "arch/config.h"
#include "base/model_json.h"
#include "settings/settings.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static long long integer_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static bool is_whole(const json_t *checkpoint) {
    return json_is_true(json_object_get(checkpoint, "whole"));
}

static void print_verdict(const json_t *checkpoint) {
    if (!is_whole(checkpoint))
        printf("FAILED      %s\n", model_json_text(checkpoint, "error"));
    else
        printf("Checkpoint  %s: step %lld, %s, format version %lld, checksum verified\n",
               model_json_text(checkpoint, "path"), integer_at(checkpoint, "step"),
               human_bytes((double)integer_at(checkpoint, "bytes")).text,
               integer_at(checkpoint, "format_version"));
}

static void print_choices(const json_t *checkpoint) {
    struct settings *settings;
    if (settings_from_toml(&settings, model_json_text(checkpoint, "settings"), "").code !=
        STATUS_OK)
        return;
    const bool counts_tokens = settings->train.batch_tokens != SETTING_UNSET;
    printf("Optimizer   %s, learning rate %g, %" PRId64 " %s a step\n",
           settings->optimizer.name == OPTIMIZER_ADAMW ? "adamw" : "adafactor",
           settings->optimizer.learning_rate,
           counts_tokens ? settings->train.batch_tokens : settings->train.batch_size,
           counts_tokens ? "source tokens" : "rows");
    if (integer_at(checkpoint, "best_step") >= 0)
        printf("Best        %s %g, at step %lld\n", settings->eval.best,
               json_real_value(json_object_get(checkpoint, "best_score")),
               integer_at(checkpoint, "best_step"));
    settings_free(settings);
}

static void print_adapter(const json_t *checkpoint) {
    const json_t *adapter = json_object_get(checkpoint, "adapter");
    if (!adapter) return;
    const json_t *base = json_object_get(checkpoint, "base_verified");
    printf("LoRA        rank %lld, alpha %g%s\n", integer_at(adapter, "r"),
           json_number_value(json_object_get(adapter, "lora_alpha")),
           !base                ? ""
           : json_is_true(base) ? "; its base is verified"
                                : "; its base FAILED");
}

static void print_widths(struct stack_widths widths) {
    printf("d_model %d, d_ff %d, %d heads, ", widths.d_model, widths.d_ff, widths.heads);
}

static void print_model(const json_t *checkpoint) {
    AUTO_FREE char *config = json_dumps(json_object_get(checkpoint, "config"), 0);
    struct architecture a;
    REQUIRE(config_parse(&a, config, strlen(config), "").code == STATUS_OK);
    const struct stack_widths encoder = architecture_widths(&a, STACK_ENCODER),
                              decoder = architecture_widths(&a, STACK_DECODER);
    const bool differs = !a.is_encoder && memcmp(&encoder, &decoder, sizeof encoder) != 0;
    printf("Model       %lld parameters: %d + %d layers, ", integer_at(checkpoint, "parameters"),
           a.encoder_layers, a.is_encoder ? 0 : a.decoder_layers);
    print_widths(encoder);
    if (differs) printf("and in the decoder ");
    if (differs) print_widths(decoder);
    printf("%lld tokens\n", integer_at(checkpoint, "tokenizer_size"));
}

static void print_contents(const json_t *checkpoint) {
    print_model(checkpoint);
    const char *commit = model_json_text(checkpoint, "hub_commit");
    printf("Origin      %s%s%s\n", model_json_text(checkpoint, "origin"), *commit ? " at " : "",
           commit);
    print_adapter(checkpoint);
    printf("Progress    %lld updates in %lld steps; %lld whole epochs and %lld rows%s\n",
           integer_at(checkpoint, "updates"), integer_at(checkpoint, "step"),
           integer_at(checkpoint, "epoch"), integer_at(checkpoint, "row"),
           strcmp(model_json_text(checkpoint, "ending"), "none") == 0 ? "" : "; training is over");
    print_choices(checkpoint);
}

static void print_run(const json_t *run) {
    const char *state = model_json_text(run, "state"), *reason = model_json_text(run, "reason");
    printf("Run         %s\n", model_json_text(run, "path"));
    if (*state)
        printf("State       %s at step %lld%s%s\n", state, integer_at(run, "step"),
               *reason ? ": " : "", reason);
    const json_t *list = json_object_get(run, "checkpoints"), *newest = NULL;
    for (size_t i = 0; i < json_array_size(list); i++) {
        print_verdict(json_array_get(list, i));
        if (is_whole(json_array_get(list, i))) newest = json_array_get(list, i);
    }
    if (newest) print_contents(newest);
    if (json_array_size(list) == 0) puts("Checkpoint  none");
}

void inspect_print_text(const json_t *description) {
    if (json_object_get(description, "checkpoints")) {
        print_run(description);
    } else if (is_whole(description)) {
        print_verdict(description);
        print_contents(description);
    }
}
