/* Preloaded into a child process, this watches the calls that change files under FAULT_ROOT.
 *
 *   FAULT_LOG=FILE   append each call that succeeds: "call\tpath\tpath\tlength\n", then the bytes
 *   FAULT_FAIL=N     fail the Nth call, counted from 0, with EIO
 *   FAULT_FULL=N     from the Nth call on, the disk is full; a write that is the Nth stores half
 *   FAULT_PAUSE=US   sleep before each call, so that a kill can land anywhere among them
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static long calls;

static long setting(const char *name) {
    return getenv(name) ? atol(getenv(name)) : LONG_MAX;
}

static int is_watched(const char *path) {
    const char *root = getenv("FAULT_ROOT");
    return root && strncmp(path, root, strlen(root)) == 0;
}

static const char *path_of(int fd, char path[PATH_MAX]) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t len = readlink(link, path, PATH_MAX - 1);
    path[len < 0 ? 0 : len] = 0;
    return path;
}

/* Counts a call, and says whether it must fail. */
static int refuses(const char *path, int needs_space) {
    if (!is_watched(path)) return 0;
    long call = __atomic_fetch_add(&calls, 1, __ATOMIC_SEQ_CST);
    if (getenv("FAULT_PAUSE")) usleep(setting("FAULT_PAUSE"));
    if (call == setting("FAULT_FAIL")) return errno = EIO;
    if (call >= setting("FAULT_FULL") && needs_space) return errno = ENOSPC;
    return 0;
}

/* Logs a call. One that failed by itself is logged as "failed", so that line N is call N. */
static long noted(long result, const char *call, const char *path, const char *to, const void *bytes) {
    if (!is_watched(path) || !getenv("FAULT_LOG")) return result;
    int error = errno;
    int log = openat(AT_FDCWD, getenv("FAULT_LOG"), O_WRONLY | O_APPEND | O_CREAT, 0600);
    long len = bytes && result > 0 ? result : 0;
    dprintf(log, "%s\t%s\t%s\t%ld\n", result < 0 ? "failed" : call, path, to, len);
    syscall(SYS_write, log, bytes, len);
    close(log);
    errno = error;
    return result;
}

int open64(const char *path, int flags, ...) {
    if (!(flags & O_CREAT)) return openat(AT_FDCWD, path, flags);
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if (refuses(path, access(path, F_OK) != 0)) return -1;
    const char *call = flags & O_TRUNC ? "truncate" : "create";
    return noted(openat(AT_FDCWD, path, flags, mode), call, path, "", NULL);
}

ssize_t write(int fd, const void *bytes, size_t len) {
    char path[PATH_MAX];
    if (is_watched(path_of(fd, path)) && calls == setting("FAULT_FULL") && len > 1) {
        calls++;
        return syscall(SYS_write, fd, bytes, len / 2);
    }
    if (refuses(path, 1)) return -1;
    return noted(syscall(SYS_write, fd, bytes, len), "write", path, "", bytes);
}

int fsync(int fd) {
    char path[PATH_MAX];
    if (refuses(path_of(fd, path), 1)) return -1;
    return noted(syscall(SYS_fsync, fd), "sync", path, "", NULL);
}

int fdatasync(int fd) {
    return fsync(fd);
}

int rename(const char *path, const char *to) {
    if (refuses(path, 1)) return -1;
    return noted(renameat(AT_FDCWD, path, AT_FDCWD, to), "rename", path, to, NULL);
}

int mkdir(const char *path, mode_t mode) {
    if (refuses(path, access(path, F_OK) != 0)) return -1;
    return noted(mkdirat(AT_FDCWD, path, mode), "mkdir", path, "", NULL);
}

int unlinkat(int folder, const char *name, int flags) {
    char parent[PATH_MAX], path[2 * PATH_MAX];
    if (folder == AT_FDCWD) snprintf(path, sizeof path, "%s", name);
    else snprintf(path, sizeof path, "%s/%s", path_of(folder, parent), name);
    if (refuses(path, 0)) return -1;
    return noted(syscall(SYS_unlinkat, folder, name, flags), "remove", path, "", NULL);
}

int rmdir(const char *path) {
    return unlinkat(AT_FDCWD, path, AT_REMOVEDIR);
}

int unlink(const char *path) {
    return unlinkat(AT_FDCWD, path, 0);
}
