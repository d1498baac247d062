/* sparse_layers.h: which of a Switch model's layers have experts, as its tensors tell. */
#pragma once
#include "arch/architecture.h"

/* Sets each stack's count so that architecture_is_sparse agrees with `has_experts`. A count that
 * agrees already is kept, and layers that no count gives are refused. */
status sparse_layers_fit(struct architecture *architecture,
                         bool (*has_experts)(void *tensors, enum stack stack, int layer),
                         void *tensors);
