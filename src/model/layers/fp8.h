/* fp8.h: training's matmuls with fp8 operands, under delayed scaling.
 *
 * A projection in a sublayer takes them for its output and for its input's gradient. Its input, its
 * weight and its output's gradient each have a scale, which their maximum in the last step chose.
 * Until it has one, the matmul stays in bf16. In other precisions, these functions change nothing.
 */
#pragma once
#include "model/layers/layer.h"

enum fp8_operand { FP8_INPUT, FP8_GRADIENT, FP8_WEIGHT, FP8_OPERANDS };

/* ---- The scales: fp8_scales.c ---- */

enum { FP8_MOST_SCALES = 2048 * FP8_OPERANDS }; /* Any later projections stay in bf16. */

/* Returns NULL, which all the others accept, unless the back end is in fp8. */
struct fp8_scales *fp8_create(const struct params *params, const struct backend *backend);
void fp8_destroy(struct fp8_scales *scales);
void fp8_lay_out(struct fp8_scales *scales, struct arena *device, struct arena *pinned);
/* Around a step's passes. These only issue ops. */
void fp8_clear_maxima(struct fp8_scales *scales, struct backend *backend);
void fp8_fetch_maxima(struct fp8_scales *scales, struct backend *backend);
/* Once the back end has finished a step that counts. Collective over all ranks. */
void fp8_rescale(struct fp8_scales *scales, const struct grid *grid);
/* To and from a checkpoint's attribute, which has a character for each scale. */
void fp8_store(const struct fp8_scales *scales, char text[FP8_MOST_SCALES + 1]);
void fp8_restore(struct fp8_scales *scales, const char *text);

/* Fills in the maximum and the scale, which is 0 if there is none yet. False for a weight that is
 * no projection of a sublayer: the head's, a router's or an expert's. */
bool fp8_find_scale(struct cast *out, const struct fp8_scales *scales, const struct weight *weight,
                    enum fp8_operand operand);

/* ---- The operands: fp8.c ---- */

/* For the op that makes an operand of the weight's next matmul, which then needs no cast of its
 * own. The copy is in scratch memory. These return an empty cast where none is of use. */
struct cast fp8_offer(struct pass *pass, const struct weight *weight, enum fp8_operand operand,
                      tensor x);
/* The same for a layer's input, and for the gradient of its output. */
struct cast fp8_offer_input(struct pass *pass, const struct layer *layer, tensor x);
struct cast fp8_offer_gradient(struct pass *pass, const struct layer *layer);
/* Takes the scratch memory for that gradient, which passes from one sublayer to the next. */
void fp8_begin_backward(struct pass *pass, tensor d);

/* Does a matmul whose b is the weight's value: y = x W', or without transpose_b, d_x = d_y W. */
void fp8_matmul(struct pass *pass, const struct weight *weight, struct matmul operands);
