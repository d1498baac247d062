/* html.h: any text, made safe to stand in a page. */
#pragma once
#include "base/strings.h"

/* Appends `text` as the content of an HTML element, on one line: a line feed becomes <br>. */
void html_append_text(struct buffer *out, const char *text);
