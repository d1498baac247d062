/* warm_up.h: makes a GPU's libraries take their memory before the model does, and checks that the
 * plan still fits. */
#pragma once
#include "engine/session.h"

/* Connects the grid of a planned session on GPUs, logs what the libraries hold, and refuses a plan
 * that has no room left. It never changes the plan, because a rerun must round the same way
 * whatever is free. Collective over all ranks. */
status warm_up_gpus(struct session *session);
