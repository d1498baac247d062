/* status.h: how a function reports failure. Only the command line prints the message, once. */
#pragma once

enum status_code {
    STATUS_OK,
    STATUS_BAD_INPUT, /* The user can fix it: exit status 2. */
    STATUS_IO,
    STATUS_DAMAGED, /* A stored file fails its checks. */
    STATUS_DEVICE,
    STATUS_PEER_LOST, /* Another rank or the network has failed, so a new attempt may succeed. */
    STATUS_DIVERGED,
    STATUS_STOPPED, /* Asked to stop, with the work saved: exit status 75. */
};

typedef struct {
    enum status_code code;
    char message[1020];
} status;

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#ifdef __cplusplus
#define OK (status{})
#else
#define OK ((status){.code = STATUS_OK})
#endif

#define TRY(call)                                    \
    do {                                             \
        const status tried_ = (call);                \
        if (tried_.code != STATUS_OK) return tried_; \
    } while (0)

/* Aborts on a broken invariant, in every build. Never for anything that a user can cause. */
#define REQUIRE(condition) ((condition) ? (void)0 : status_bug(__FILE__, __LINE__, #condition))

/* A failure whose message says where (the user's file), what is wrong and what to do. */
PRINTF_LIKE(2) status fail(enum status_code code, const char *format, ...);
/* A STATUS_IO failure: the message, then ": " and the text of errno. */
PRINTF_LIKE(1) status fail_errno(const char *format, ...);
/* Returns `cause`, with a prefix and ": " before its message if it is a failure. */
PRINTF_LIKE(2) status status_within(status cause, const char *format, ...);
__attribute__((noreturn)) void status_bug(const char *file, int line, const char *condition);
