/* vchan RANK PEER_DOMAIN XENSTORE_PATH RING: times Xen's libvchan, as linkpeer
 * times a link: 8-byte ping-pong and a stream of blocks, polling and sleeping.
 * Rank 1 prints the samples, in ns one way and for one block. */
#include <libxenvchan.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { SAMPLES = 30, TRIPS = 100, BLOCK = 64 << 10, BLOCK_COUNT = 64 };

static struct libxenvchan *channel;
static char buffer[BLOCK];
static int leader;

/* These calls move what they can, which lets both ends copy at once. */
static void move(int sending, int size)
{
    for (int done = 0, n; done < size; done += n) {
        n = sending ? libxenvchan_write(channel, buffer + done, size - done)
                    : libxenvchan_read(channel, buffer + done, size - done);
        if (n < 0) {
            fputs("vchan: the channel has failed\n", stderr);
            exit(1);
        }
    }
}

static void exchange(int count, int size)
{
    for (int i = 0; i < count; i++) {
        move(leader, size);
    }
    move(!leader, 8);
}

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}

int main(int argc, char **argv)
{
    if (argc != 5) {
        return 2;
    }
    leader = atoi(argv[1]);
    int peer = atoi(argv[2]), ring = atoi(argv[4]);
    if (!leader) {
        channel = libxenvchan_server_init(NULL, peer, argv[3], ring, ring);
    }
    for (int tries = 0; leader && channel == NULL && tries < 1000; tries++) {
        usleep(50000);
        channel = libxenvchan_client_init(NULL, peer, argv[3]);
    }
    if (channel == NULL) {
        perror("vchan");
        return 1;
    }
    channel->blocking = 1;
    for (int i = 0; i < 10; i++) {
        exchange(BLOCK_COUNT, BLOCK);
    }
    setvbuf(stdout, NULL, _IOFBF, 1 << 16);
    for (int sleeping = 0; sleeping < 2; sleeping++) {
        const char *mode = sleeping ? "sleeping" : "polling";
        channel->blocking = sleeping;
        for (int i = 0; i < SAMPLES; i++) {
            double start = now();
            for (int trip = 0; trip < TRIPS; trip++) {
                exchange(1, 8);
            }
            double middle = now();
            exchange(BLOCK_COUNT, BLOCK);
            if (leader) {
                printf("sample latency-%s 0 %.0f 0\nsample stream-%s 0 %.0f 0\n", mode, (middle - start) / (2 * TRIPS),
                       mode, (now() - middle) / BLOCK_COUNT);
            }
        }
    }
    libxenvchan_close(channel);
    return 0;
}
