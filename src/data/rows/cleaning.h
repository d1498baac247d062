/* cleaning.h: what a model's own pipeline does to a text before it tokenizes it. */
#pragma once
#include <stdbool.h>

struct cleaning {
    bool unescapes_html;   /* Twice, as in "&amp;amp;". */
    bool collapses_spaces; /* Each run of white space becomes one space. */
    bool strips;           /* White space at the ends goes. */
    bool lowers_case;
};

/* Returns a new string. White space and case are as Python has them. */
char *cleaning_apply(struct cleaning cleaning, const char *text);
/* Whether a cleaned text still has what looks like a named HTML entity. */
bool cleaning_left_entity(const char *text);
