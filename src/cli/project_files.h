/* project_files.h: the files of a new project. CMakeLists.txt lists them, and embeds them. */
#pragma once

struct project_file {
    const char *name, *text;
};

/* Ends with a file whose name is NULL. */
extern const struct project_file project_files[];
