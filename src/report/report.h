/* report.h: one self-contained HTML page about a run, or about several side by side. */
#pragma once
#include "base/status.h"
#include "base/strings.h"

#include <jansson.h>

#define REPORT_START "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n"

/* Reads what the runs have left so far, and replaces the file at `path`: by a page or, if it is
 * named .csv or .tsv, by a table. `read_status` gives a run's status.json, or NULL. For one rank.
 */
status report_write(const char *path, const struct string_list *run_folders,
                    json_t *(*read_status)(const char *run_folder));
