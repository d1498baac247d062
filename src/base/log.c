#include "base/log.h"

#include "base/auto.h"
#include "base/clock.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BAR_CELLS = 20 };
static const char erase_line[] = "\r\033[K";
static const char warning_label[] = "warning: ", error_label[] = "t5mpi: ";

static bool heard = true;
static struct string_list *kept_warnings;
static int terminal_columns = -1; /* Unknown yet; 0 off a terminal. */
static char bar[512];             /* The progress bar on screen, if any. */
static double bar_drawn_at;

static int columns_of(int descriptor) {
    struct winsize size;
    if (!isatty(descriptor)) return 0;
    return ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

/* mpirun gives each rank a pipe and copies it to its own stderr, so ask mpirun's stderr. */
static int launcher_columns(void) {
    char path[64], target[64] = {0};
    snprintf(path, sizeof path, "/proc/%d/fd/2", (int)getppid());
    if (readlink(path, target, sizeof target - 1) < 0) return 0;
    int number;
    if (sscanf(target, "/dev/pts/%d", &number) != 1) return 0;
    AUTO_CLOSE const int descriptor = open(target, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    if (descriptor < 0) return 0;
    return columns_of(descriptor);
}

bool log_is_terminal(void) {
    if (terminal_columns < 0) {
        terminal_columns = columns_of(STDERR_FILENO);
        if (!terminal_columns && getenv("OMPI_COMM_WORLD_SIZE"))
            terminal_columns = launcher_columns();
    }
    return terminal_columns > 0;
}

void log_enable(bool enabled) { heard = enabled; }

void log_keep_warnings(struct string_list *list) { kept_warnings = list; }

static struct {
    pthread_mutex_t lock; /* The saver and the watchdog log from their own threads. */
    bool is_holding;
    struct buffer held;
    int file;
} copy = {PTHREAD_MUTEX_INITIALIZER, .file = -1};

static void copy_line(const char *label, const char *line) {
    pthread_mutex_lock(&copy.lock);
    if (copy.is_holding) buffer_printf(&copy.held, "%s%s\n", label, line);
    const int file = copy.file;
    pthread_mutex_unlock(&copy.lock);
    if (file >= 0) dprintf(file, "%s%s\n", label, line);
}

static void set_copy(bool is_holding, int file) {
    pthread_mutex_lock(&copy.lock);
    if (file >= 0) dprintf(file, "%s", buffer_text(&copy.held));
    if (copy.file >= 0) close(copy.file);
    buffer_free(&copy.held);
    copy.is_holding = is_holding;
    copy.file = file;
    pthread_mutex_unlock(&copy.lock);
}

void log_copy_begin(void) { set_copy(true, -1); }

static bool is_stderr(const char *path) {
    struct stat file, stream;
    return stat(path, &file) == 0 && fstat(STDERR_FILENO, &stream) == 0 &&
           file.st_dev == stream.st_dev && file.st_ino == stream.st_ino;
}

void log_copy_to(const char *path, const char *heading) {
    const int file =
        is_stderr(path) ? -1 : open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (file >= 0) dprintf(file, "%s\n", heading);
    set_copy(false, file);
}

void log_copy_end(const char *failure) {
    if (failure) copy_line(error_label, failure);
    set_copy(false, -1);
}

__attribute__((format(printf, 2, 0))) static void write_line(const char *label, const char *format,
                                                             va_list arguments) {
    char *line;
    if (!heard || vasprintf(&line, format, arguments) < 0) return;
    fprintf(stderr, "%s%s%s\n%s", bar[0] ? erase_line : "", label, line, bar);
    copy_line(label, line);
    if (kept_warnings && label == warning_label) string_list_add(kept_warnings, line);
    free(line);
}

#define DEFINE_LOGGER(name, label)            \
    void name(const char *format, ...) {      \
        va_list arguments;                    \
        va_start(arguments, format);          \
        write_line(label, format, arguments); \
        va_end(arguments);                    \
    }

DEFINE_LOGGER(log_info, "")
DEFINE_LOGGER(log_warning, warning_label)
DEFINE_LOGGER(log_error, error_label)

void log_progress(double fraction, const char *format, ...) {
    if (!heard || !log_is_terminal()) return;
    if (bar[0] && fraction < 1 && clock_seconds() - bar_drawn_at < 0.1) return;
    bar_drawn_at = clock_seconds();

    char cells[BAR_CELLS + 1] = {0}, text[400];
    for (int i = 0; i < BAR_CELLS; i++) cells[i] = i + 1 <= fraction * BAR_CELLS ? '#' : '-';
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    snprintf(bar, sizeof bar, "[%s] %s", cells, text);
    if (terminal_columns < (int)sizeof bar) bar[terminal_columns - 1] = '\0'; /* Never wrap. */
    fprintf(stderr, "%s%s", erase_line, bar);
}

void log_progress_end(void) {
    if (bar[0]) fputs(erase_line, stderr);
    bar[0] = '\0';
}
