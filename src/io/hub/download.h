/* download.h: brings one of the hub's files to disk. */
#pragma once
#include "io/hub/http.h"

/* `path` appears only when it is whole and has its checksum. Until then the bytes gather in
 * PATH.incomplete, from which a later call goes on. */
status hub_download(const char *path, struct hub_client *client, const char *commit,
                    const char *file, const struct hub_file *description);
