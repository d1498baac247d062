/* http.h: the two requests that fetch a file from the Hugging Face hub. */
#pragma once
#include "base/status.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct hub_client;

enum { HUB_HEADER_BYTES = 160 }; /* A longer value is no hash, and is cut. */

enum hub_presence {
    HUB_PRESENT,
    HUB_ABSENT,    /* The hub says that the repository has no such file. */
    HUB_NOT_FOUND, /* A bare 404, which is all that some mirrors say. */
};

/* What the hub says of a file. None of it has been checked. */
struct hub_file {
    enum hub_presence presence;
    char commit[HUB_HEADER_BYTES], etag[HUB_HEADER_BYTES];
    int64_t size; /* -1 if it is not given. */
};

struct hub_receiver {
    /* Gets bytes and their offset in the file. A failure ends the transfer. */
    status (*take)(void *context, const char *bytes, size_t size, int64_t offset);
    void *context;
};

/* For the repository `name`. `token` may be NULL, and goes to no host but the endpoint. Once
 * refused, it is dropped. Requests and the waits between them heed a stop. */
struct hub_client *hub_client_create(const char *name, const char *token);
void hub_client_destroy(struct hub_client *client);
const char *hub_client_name(const struct hub_client *client);
/* True once any request has had an answer. */
bool hub_client_was_answered(const struct hub_client *client);
/* A file that is not there is no failure; a repository that is closed to us is. */
status hub_client_describe(struct hub_client *client, struct hub_file *out, const char *revision,
                           const char *file);
/* Hands `receiver` what follows the first `held` of a file's `size` bytes (-1: unknown). It goes on
 * after a break, and from offset 0 if the server cannot do otherwise. */
status hub_client_get(struct hub_client *client, const struct hub_receiver *receiver,
                      const char *commit, const char *file, int64_t held, int64_t size);
