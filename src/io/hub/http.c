#include "io/hub/http.h"

#include "base/auto.h"
#include "base/environment.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/stop.h"
#include "base/strings.h"
#include "base/tensor.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MOST_REDIRECTS = 20,
    MOST_RETRIES = 4,
    CONNECT_SECONDS = 5,
    USUAL_TIMEOUT_SECONDS = 10,
    LONGEST_WAIT_SECONDS = 301, /* The hub counts requests over five minutes. */
    LEAST_WAIT_LOGGED = 5,
    RANGE_BYTES = 1 << 30, /* The hub's store refuses to send a file over 50 GB in one answer. */
};

struct header {
    char text[HUB_HEADER_BYTES]; /* Empty if the answer has no such header. */
};

struct hub_client {
    CURL *curl;
    char *endpoint, *name, *token;
    bool was_answered, was_token_refused, was_token_withheld;
    status interruption; /* A stop, or the receiver's failure. */
    /* Of the last request: */
    const struct hub_receiver *receiver; /* NULL for a HEAD. */
    int64_t offset, received; /* Where in the file the body starts, and its bytes so far. */
    char range[48];           /* Empty for the whole file. */
    CURLcode outcome;
    long code;
    char error[CURL_ERROR_SIZE];
    struct header commit, linked_etag, linked_size; /* A redirect's target need not repeat these. */
};

/* ---- One request ---- */

static struct header header_of(const struct hub_client *client, const char *name) {
    struct header header = {0};
    struct curl_header *found;
    if (curl_easy_header(client->curl, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK)
        snprintf(header.text, sizeof header.text, "%s", found->value);
    return header;
}

static void keep_header(struct header *kept, const struct hub_client *client, const char *name) {
    const struct header header = header_of(client, name);
    if (header.text[0]) *kept = header;
}

static bool has_body(const struct hub_client *client) {
    return client->code == 200 || client->code == 206;
}

static size_t take_body(char *bytes, size_t unit, size_t count, void *context) {
    struct hub_client *client = context;
    const struct hub_receiver *receiver = client->receiver;
    const size_t size = unit * count;
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &client->code);
    if (!receiver || !has_body(client)) return size;
    if (client->code == 200 && !client->received) client->offset = 0; /* It ignored any range. */
    const int64_t at = client->offset + client->received;
    client->received += (int64_t)size;
    client->interruption = receiver->take(receiver->context, bytes, size, at);
    return client->interruption.code == STATUS_OK ? size : 0;
}

/* libcurl calls this about once a second even while it connects or receives nothing. */
static int heed_stop(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                     curl_off_t sent) {
    (void)to_get, (void)got, (void)to_send, (void)sent;
    struct hub_client *client = context;
    if (client->interruption.code == STATUS_OK) client->interruption = stop_check();
    return client->interruption.code != STATUS_OK;
}

/* "scheme://host:port", as a new string; "" for a URL that is not HTTP. */
static char *origin_of(const char *url) {
    CURLU *parsed = curl_url();
    char *scheme = NULL, *host = NULL, *port = NULL;
    const bool is_http = curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
                         curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
                         curl_url_get(parsed, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
                         !curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
                         (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0);
    char *origin = is_http ? string_format("%s://%s:%s", scheme, host, port) : string_copy("");
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parsed);
    return origin;
}

enum place { NOT_HTTP, AT_ENDPOINT, ELSEWHERE };

static enum place place_of(const struct hub_client *client, const char *url) {
    AUTO_FREE char *origin = origin_of(url), *ours = origin_of(client->endpoint);
    if (!origin[0]) return NOT_HTTP;
    return strcasecmp(origin, ours) == 0 ? AT_ENDPOINT : ELSEWHERE;
}

static long timeout_from(const char *variable) {
    const char *text = getenv(variable);
    const long seconds = text ? strtol(text, NULL, 10) : 0;
    return seconds > 0 && seconds <= 86400 ? seconds : USUAL_TIMEOUT_SECONDS;
}

static void request(struct hub_client *client, const char *url) {
    const bool is_get = client->receiver != NULL;
    CURL *curl = client->curl;
    struct curl_slist *lines = curl_slist_append(NULL, "Accept-Encoding: identity");
    const bool sends_token = client->token && place_of(client, url) == AT_ENDPOINT;
    const bool is_direct = sends_token && strncasecmp(url, "https:", strlen("https:")) != 0;
    curl_easy_setopt(curl, CURLOPT_PROXY, is_direct ? "" : NULL);
    if (sends_token) {
        AUTO_FREE char *line = string_format("Authorization: Bearer %s", client->token);
        lines = curl_slist_append(lines, line);
    }
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, lines);
    curl_easy_setopt(curl, is_get ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_RANGE, is_get && client->range[0] ? client->range : NULL);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, is_get ? 0L : timeout_from("HF_HUB_ETAG_TIMEOUT"));
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME,
                     is_get ? timeout_from("HF_HUB_DOWNLOAD_TIMEOUT") : 0L);

    client->error[0] = '\0';
    client->outcome = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &client->code);
    client->was_answered |= client->code != 0;
    keep_header(&client->commit, client, "X-Repo-Commit");
    keep_header(&client->linked_etag, client, "X-Linked-Etag");
    keep_header(&client->linked_size, client, "X-Linked-Size");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, NULL);
    curl_slist_free_all(lines);
}

/* ---- Redirects and retries ---- */

/* A HEAD need not reach the store of a large file, whose own ETag is of no use. The hub's redirect
 * for a small file has its hash but not its size, which the next answer gives. */
static bool is_described(const struct hub_client *client, enum place next) {
    return !client->receiver && client->linked_etag.text[0] &&
           (next == ELSEWHERE || client->linked_size.text[0]);
}

/* Follows redirects itself, to decide at each who sees the token. Returns where it ended. */
static enum place follow(struct hub_client *client, const char *revision, const char *file) {
    const char *name = path_name(file);
    char *folder =
        name > file ? curl_easy_escape(client->curl, file, (int)(name - file) - 1) : NULL;
    char *escaped = curl_easy_escape(client->curl, name, 0);
    char *url = string_format("%s/%s/resolve/%s/%s%s%s", client->endpoint, client->name, revision,
                              folder ? folder : "", folder ? "/" : "", escaped);
    curl_free(folder);
    curl_free(escaped);
    client->commit = client->linked_etag = client->linked_size = (struct header){0};
    enum place here = AT_ENDPOINT;
    for (int hops = 0;; hops++) {
        request(client, url);
        char *next = NULL;
        curl_easy_getinfo(client->curl, CURLINFO_REDIRECT_URL, &next);
        free(url);
        if (client->outcome != CURLE_OK || !next || hops == MOST_REDIRECTS) return here;
        const enum place there = place_of(client, next);
        if (there == NOT_HTTP || is_described(client, there)) return here;
        url = string_copy(next);
        here = there;
    }
}

/* The hub refuses an expired token even for a public model, so ask again without the token.
 * Fails only for an interruption: the outcome is in `client`. */
static status ask(struct hub_client *client, const char *revision, const char *file) {
    if (follow(client, revision, file) == AT_ENDPOINT && client->code == 401 && client->token) {
        free(client->token);
        client->token = NULL;
        client->was_token_refused = true;
        follow(client, revision, file);
        if (client->outcome == CURLE_OK && client->code != 401)
            log_warning("the hub refused your token, so %s is fetched without it. Run `hf auth "
                        "login`, or set HF_TOKEN to a valid one.",
                        client->name);
    }
    return client->interruption;
}

static bool is_busy(const struct hub_client *client) {
    return client->code == 408 || client->code == 429 || client->code >= 500;
}

/* With a 429, the hub says `RateLimit: "resolvers";r=0;t=55`: no requests remain for 55 s. */
static double seconds_asked_for(const struct hub_client *client) {
    const struct header limit = header_of(client, "RateLimit");
    const char *reset = strstr(limit.text, "t=");
    if (client->code == 429 && reset && strstr(limit.text, "r=0"))
        return strtod(reset + 2, NULL) + 1;
    return strtod(header_of(client, "Retry-After").text, NULL);
}

static status wait_to_retry(const struct hub_client *client, int retries) {
    const double asked = fmin(seconds_asked_for(client), LONGEST_WAIT_SECONDS);
    if (asked >= LEAST_WAIT_LOGGED)
        log_info("Waiting %s, as the hub asks (HTTP %ld).", human_seconds(asked).text,
                 client->code);
    return stop_sleep(fmax(asked, ldexp(0.5, retries)));
}

static const char *token_remedy(const struct hub_client *client) {
    if (client->was_token_refused)
        return "Your token was refused, and may have expired: run `hf auth login`, or set HF_TOKEN "
               "to a valid one.";
    if (client->was_token_withheld)
        return "Your token was not sent, since anyone could read it on the way to an HF_ENDPOINT "
               "that starts with http://. Use one that starts with https://.";
    if (client->token) return "Check the rights of your token, or set HF_TOKEN to another.";
    if (environment_is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return "To send your token, unset HF_HUB_DISABLE_IMPLICIT_TOKEN.";
    return "To use your account, set HF_TOKEN.";
}

static status explain(const struct hub_client *client, const char *file) {
    const struct header error = header_of(client, "X-Error-Code");
    if (client->outcome != CURLE_OK)
        return fail(STATUS_IO, "asking the hub for %s failed: %s.", file,
                    client->error[0] ? client->error : curl_easy_strerror(client->outcome));
    if (strcmp(error.text, "GatedRepo") == 0)
        return fail(STATUS_BAD_INPUT, "this model is gated. Accept its terms on the hub. %s",
                    token_remedy(client));
    if (strcmp(error.text, "RevisionNotFound") == 0)
        return fail(STATUS_BAD_INPUT,
                    "this repository has no main branch, or not the commit in model.revision.");
    if (client->code == 401 || client->code == 403 || strcmp(error.text, "RepoNotFound") == 0)
        return fail(STATUS_BAD_INPUT,
                    "there is no such folder, and the hub has no such model or keeps it private "
                    "(HTTP %ld). Check the name. %s",
                    client->code, token_remedy(client));
    if (client->code == 429 && !client->token)
        return fail(STATUS_IO,
                    "the hub has had too many requests from this address (HTTP 429), which a "
                    "cluster's users share. An account has a limit of its own. %s",
                    token_remedy(client));
    return fail(STATUS_IO, "the hub answered HTTP %ld for %s. Try again later.", client->code,
                file);
}

static int64_t size_from(const char *text) {
    const size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits < 18 && !text[digits] ? strtoll(text, NULL, 10) : -1;
}

static void read_description(struct hub_file *out, const struct hub_client *client) {
    const struct header tag =
        client->linked_etag.text[0] ? client->linked_etag : header_of(client, "ETag");
    const char *etag = tag.text;
    if (string_starts_with(etag, "W/")) etag += 2;
    if (etag[0] == '"') etag++;
    snprintf(out->etag, sizeof out->etag, "%.*s", (int)strcspn(etag, "\""), etag);
    snprintf(out->commit, sizeof out->commit, "%s", client->commit.text);
    out->size = size_from(client->linked_size.text);
    if (out->size < 0 && client->code == 200)
        out->size = size_from(header_of(client, "Content-Length").text);
}

status hub_client_describe(struct hub_client *client, struct hub_file *out, const char *revision,
                           const char *file) {
    if (place_of(client, client->endpoint) == NOT_HTTP)
        return fail(STATUS_BAD_INPUT, "HF_ENDPOINT must start with https:// or http://.");
    client->receiver = NULL;
    for (int retries = 0;; retries++) {
        TRY(ask(client, revision, file));
        /* A node with no network is told so at once. */
        const bool may_pass = client->outcome == CURLE_OK ? is_busy(client) : client->was_answered;
        if (!may_pass || retries == MOST_RETRIES) break;
        TRY(wait_to_retry(client, retries));
    }
    const struct header error = header_of(client, "X-Error-Code");
    const bool links_away = client->code / 100 == 3 && client->linked_etag.text[0];
    *out = (struct hub_file){.presence = HUB_PRESENT};
    if (client->outcome != CURLE_OK) return explain(client, file);
    if (client->code == 200 || links_away)
        read_description(out, client);
    else if (client->code == 404 && (!error.text[0] || strcmp(error.text, "EntryNotFound") == 0))
        out->presence = error.text[0] ? HUB_ABSENT : HUB_NOT_FOUND;
    else
        return explain(client, file);
    return OK;
}

static void choose_range(struct hub_client *client, int64_t first, int64_t size) {
    client->offset = first;
    client->received = 0;
    client->range[0] = '\0';
    if (size > RANGE_BYTES)
        snprintf(client->range, sizeof client->range, "%" PRId64 "-%" PRId64, first,
                 min_of(first + RANGE_BYTES, size) - 1);
    else if (first > 0)
        snprintf(client->range, sizeof client->range, "%" PRId64 "-", first);
}

status hub_client_get(struct hub_client *client, const struct hub_receiver *receiver,
                      const char *commit, const char *file, int64_t held, int64_t size) {
    client->receiver = receiver;
    int64_t done = held, furthest = done;
    for (int retries = 0; done != size;) {
        choose_range(client, done, size);
        TRY(ask(client, commit, file));
        if (client->outcome == CURLE_WRITE_ERROR) return explain(client, file);
        done = client->offset + client->received;
        const bool ended_well = client->outcome == CURLE_OK && has_body(client);
        if (done == size || (ended_well && size < 0)) break;
        if (done > furthest) {
            furthest = done;
            retries = 0;
            if (ended_well) continue; /* With the next range. */
        }
        if (client->code == 416) /* There is no such range. */
            done = 0;
        else if (client->outcome == CURLE_OK && !has_body(client) && !is_busy(client))
            return explain(client, file);
        if (retries == MOST_RETRIES && ended_well)
            return fail(STATUS_IO, "the hub sends less of %s than it announces.", file);
        if (retries == MOST_RETRIES) return explain(client, file);
        TRY(wait_to_retry(client, retries++));
    }
    return OK;
}

/* ---- The client ---- */

/* libcurl reads none of these, though Python's clients and the curl command do. */
static void trust_site_certificates(CURL *curl) {
    const char *variables[] = {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *bundle = environment_value(variables[i]);
        if (!bundle) continue;
        curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
        return;
    }
}

/* `origin` is as origin_of gives it. */
static bool is_plain_loopback(const char *origin) {
    char host[INET6_ADDRSTRLEN];
    struct in_addr address;
    if (string_starts_with(origin, "http://[::1]:")) return true;
    if (sscanf(origin, "http://%45[^:]", host) != 1) return false;
    return strcasecmp(host, "localhost") == 0 ||
           (inet_pton(AF_INET, host, &address) == 1 && ntohl(address.s_addr) >> 24 == 127);
}

/* A token travels only over TLS, or within this host, where no proxy may then see it. */
static void take_token(struct hub_client *client, const char *token) {
    AUTO_FREE char *origin = origin_of(client->endpoint);
    if (is_plain_loopback(origin) || string_starts_with(origin, "https://"))
        client->token = string_copy(token);
    client->was_token_withheld = token && !client->token;
}

struct hub_client *hub_client_create(const char *name, const char *token) {
    struct hub_client *client = memory_new(1, sizeof *client);
    const char *endpoint = environment_value("HF_ENDPOINT");
    client->endpoint = string_copy(endpoint ? endpoint : "https://huggingface.co");
    while (string_ends_with(client->endpoint, "/"))
        client->endpoint[strlen(client->endpoint) - 1] = '\0';
    client->name = string_copy(name);

    curl_global_init(CURL_GLOBAL_DEFAULT);
    take_token(client, token);
    CURL *curl = client->curl = curl_easy_init();
    REQUIRE(curl);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "t5mpi");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->error);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, client);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, heed_stop);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, client);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
#if LIBCURL_VERSION_NUM >= 0x075700
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L); /* Do not wait for a silent name server. */
#endif
    trust_site_certificates(curl);
    return client;
}

void hub_client_destroy(struct hub_client *client) {
    curl_easy_cleanup(client->curl);
    curl_global_cleanup();
    free(client->endpoint);
    free(client->name);
    free(client->token);
    free(client);
}

const char *hub_client_name(const struct hub_client *client) { return client->name; }

bool hub_client_was_answered(const struct hub_client *client) { return client->was_answered; }
