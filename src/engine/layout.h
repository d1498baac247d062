/* layout.h: the parts of a session, and where they lie. None of this touches a device or another
 * rank, so the planner's dry runs use the same code as the job. */
#pragma once
#include "engine/session.h"

/* Makes the parts, for a session that has its grid, settings, back end and plan. */
void layout_create(struct session *session, const struct model_source *source,
                   struct requirements requirements);
/* Places them in the arenas, which only count while they have no memory. */
struct footprint layout_place(struct session *session);
/* Accepts a session with no parts. */
void layout_destroy(struct session *session);
struct search_rules layout_search_rules(const struct settings *settings, int32_t start_id,
                                        int32_t end_id);
