/* trained.h: how a model of t5mpi's was trained. Not collective. */
#pragma once
#include "weights/model_source.h"

/* The settings of the run that a checkpoint or a run's model/ belongs to; else NULL. Release them
 * with settings_free. */
struct settings *trained_settings(const struct model_source *model);
