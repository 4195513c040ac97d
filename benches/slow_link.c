// Stands in for the network between a trainer and a bucket: it relays connections on loopback, holds
// back each request, and paces each connection's replies. It moves bytes with splice, so that it
// leaves the processors to the contenders.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

enum { STEP = 256 << 10 };

atomic_long requests, reply_bytes;
static int server_port;
static double delay, rate;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void sleep_until(double time) {
    double left = time - now();
    if (left > 0) usleep(left * 1e6);
}

// Moves what has arrived, and returns how much that was. It is 0 if either side has closed.
static ssize_t move(int from, int through[2], int to) {
    ssize_t len = splice(from, 0, through[1], 0, STEP, 0);
    for (ssize_t left = len, sent; left > 0; left -= sent)
        if ((sent = splice(through[0], 0, to, 0, left, 0)) <= 0) return 0;
    return len < 0 ? 0 : len;
}

static void *relay(void *accepted) {
    int client = (intptr_t)accepted, server = socket(AF_INET, SOCK_STREAM, 0), through[2], on = 1;
    struct sockaddr_in address = {AF_INET, htons(server_port), {htonl(INADDR_LOOPBACK)}, {0}};
    if (connect(server, (void *)&address, sizeof address) == 0 && pipe(through) == 0) {
        fcntl(through[0], F_SETPIPE_SZ, STEP);
        setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        struct pollfd ends[] = {{client, POLLIN, 0}, {server, POLLIN, 0}};
        double due = 0;
        ssize_t len = 1;
        // HTTP/1.1 takes turns, so whatever follows a reply is a new request.
        for (int was_answered = 1; len > 0 && poll(ends, 2, -1) > 0;) {
            if (ends[0].revents) {
                char first;
                if (was_answered && recv(client, &first, 1, MSG_PEEK) == 1) {
                    requests++;
                    sleep_until(due = now() + delay);
                }
                was_answered = 0;
                len = move(client, through, server);
            } else {
                // The pace counts from the reply's first byte.
                if (!was_answered) due = now();
                was_answered = 1;
                sleep_until(due);
                reply_bytes += len = move(server, through, client);
                due += len / rate;
            }
        }
        close(through[0]);
        close(through[1]);
    }
    close(server);
    close(client);
    return 0;
}

// Relays a listening socket's connections to a port, until that socket is shut down.
void serve(int listener, int port, double seconds_a_request, double bytes_a_second) {
    server_port = port, delay = seconds_a_request, rate = bytes_a_second;
    for (int client; (client = accept4(listener, 0, 0, SOCK_CLOEXEC)) >= 0;) {
        pthread_t thread;
        if (pthread_create(&thread, 0, relay, (void *)(intptr_t)client) == 0) pthread_detach(thread);
    }
}
