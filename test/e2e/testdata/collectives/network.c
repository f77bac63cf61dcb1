/* Counts, by the kernel's own figure, what each collective sends over the network. The job must
 * have a network namespace to itself, in which all its hosts are addresses of the loopback device. */
#include "scenarios.h"

static long long loopback_bytes(void)
{
    FILE *devices = fopen("/proc/net/dev", "r");
    require(devices != NULL, "cannot read /proc/net/dev");
    char line[256];
    long long bytes = -1;
    while (bytes < 0 && fgets(line, sizeof line, devices) != NULL) {
        sscanf(line, " lo: %lld", &bytes);
    }
    fclose(devices);
    require(bytes >= 0, "there is no loopback device");
    return bytes;
}

/* No rank sends anything else while rank 0 reads the counter. */
static long long bytes_so_far(void)
{
    MPI_Barrier(WORLD);
    const long long bytes = loopback_bytes();
    MPI_Barrier(WORLD);
    return bytes;
}

void count_network_bytes(int bytes)
{
    const team world = team_of(WORLD);
    stream s = {job_seed};
    for (collective which = BCAST; which <= ALLGATHER; which++) {
        const long long before = bytes_so_far();
        for (int root = 0; root < ranks; root++) {
            const plan p = plain_plan(&s, which, root, bytes);
            check_plan(&p, &world);
            release_all();
        }
        const long long each = (bytes_so_far() - before) / ranks;
        if (rank == 0) {
            printf("each %s sent %lld bytes\n", collective_names[which], each);
        }
    }
}
