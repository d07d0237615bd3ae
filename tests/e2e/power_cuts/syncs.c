// Preloaded, it hands each sync to the recorder at $AC_TEST_RECORDER, and waits for its word.

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int fsync(int fd) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", getenv("AC_TEST_RECORDER"));
    int recorder = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    char link[32], path[4096], done;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t len = readlink(link, path, sizeof path);

    // A signal must not look like the recorder's answer.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    if (len < 0 || connect(recorder, (struct sockaddr *)&address, sizeof address) != 0 ||
        write(recorder, path, len) != len || shutdown(recorder, SHUT_WR) != 0 ||
        read(recorder, &done, 1) != 1)
        raise(SIGKILL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return close(recorder);
}

int fdatasync(int fd) { return fsync(fd); }
