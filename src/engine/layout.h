/* layout.h: the parts of a session, and where they lie. None of this touches a device or another
 * rank, so the planner runs the same code as the job. */
#pragma once
#include "engine/session.h"

/* Makes the parts, for a session that has its settings and back end. With no grid, they are the
 * first rank's. */
void layout_create(struct session *session, const struct model_source *source,
                   struct requirements requirements, struct parallel_config parallel_config);
/* Places them in the arenas, which only count while they have no memory. */
struct footprint layout_place(struct session *session);
/* Accepts a session with no parts. */
void layout_destroy(struct session *session);
