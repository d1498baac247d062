#include "io/hub/download.h"

#include "base/auto.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "io/hub/digest.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

enum { SECONDS_BETWEEN_LINES = 10, LEAST_BYTES_SHOWN = 4 << 20 };

struct download {
    const char *path, *file;
    int descriptor;
    int64_t size;
    double line_logged_at;
};

static void show_progress(struct download *download, double done) {
    if (download->size < LEAST_BYTES_SHOWN) return;
    const double size = (double)download->size;
    log_progress(done / size, "%s  %s of %s", download->file, human_bytes(done).text,
                 human_bytes(size).text);
    if (log_is_terminal() || clock_seconds() < download->line_logged_at + SECONDS_BETWEEN_LINES)
        return;
    download->line_logged_at = clock_seconds();
    log_info("%s: %s of %s", download->file, human_bytes(done).text, human_bytes(size).text);
}

static status store_bytes(void *context, const char *bytes, size_t size, int64_t offset) {
    struct download *download = context;
    const int64_t end = offset + (int64_t)size;
    if (offset == 0 && ftruncate(download->descriptor, 0) != 0)
        return fail_errno("%s: cannot write it", download->path);
    if (download->size >= 0 && end > download->size)
        return fail(STATUS_IO, "the hub sent more of %s than the %" PRId64 " bytes it announced.",
                    download->file, download->size);
    TRY(file_write_at(download->descriptor, bytes, size, offset, download->path));
    show_progress(download, (double)end);
    return OK;
}

/* Brings the file at `path` to `size` bytes (-1: unknown), going on from what it holds. */
static status complete_file(const char *path, struct hub_client *client, const char *commit,
                            const char *file, int64_t size) {
    AUTO_CLOSE const int descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0) return fail_errno("%s: cannot write it", path);
    int64_t held = lseek(descriptor, 0, SEEK_END);
    if (held < 0 || held > size) held = 0;
    if (size >= LEAST_BYTES_SHOWN)
        log_info("Downloading %s of %s (%s)%s", file, hub_client_name(client),
                 human_bytes((double)size).text, held ? ", from where it stopped" : "");
    struct download download = {path, file, descriptor, size, .line_logged_at = clock_seconds()};
    const struct hub_receiver receiver = {store_bytes, &download};
    status result = hub_client_get(client, &receiver, commit, file, held, size);
    if (result.code == STATUS_OK && fsync(descriptor) != 0)
        result = fail_errno("%s: cannot write it", path);
    log_progress_end();
    return result;
}

status hub_download(const char *path, struct hub_client *client, const char *commit,
                    const char *file, const struct hub_file *description) {
    AUTO_FREE char *partial = string_format("%s.incomplete", path);
    /* The second try starts from nothing, in case it was the part kept from before that was bad. */
    for (int tries = 0; tries < 2; tries++) {
        bool is_intact;
        TRY(complete_file(partial, client, commit, file, description->size));
        TRY(hub_digest_check(&is_intact, partial, description->etag));
        if (is_intact) return file_rename(partial, path);
        unlink(partial);
    }
    return fail(STATUS_IO,
                "%s arrived twice with the wrong checksum. Is a proxy or a mirror changing it?",
                file);
}
