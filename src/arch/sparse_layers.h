/* sparse_layers.h: which of a model's feed-forwards are mixtures of experts, as its tensors tell.
 */
#pragma once
#include "arch/architecture.h"

/* Sets each stack's count so that the family lists just the MoE layers for which `has_experts` is
 * true. A count that does so already is kept, and layers that no count gives are refused. */
status sparse_layers_fit(struct architecture *architecture,
                         bool (*has_experts)(void *tensors, const struct layer_spec *moe),
                         void *tensors);
