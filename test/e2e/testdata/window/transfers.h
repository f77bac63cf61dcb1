/* Checked puts and gets. Every rank is a target of every rank, itself included. */
#include "window.h"

/* Each rank puts into a slot of its own at an odd address, and gets its neighbour's slot. */
static void bytes(const window *w, style s, int size)
{
    const size_t slot = size + 2;
    const int next = (rank + 1) % ranks;
    uint8_t *buffers[ranks];
    MPI_Request requests[ranks];
    memset(w->memory, 0, ranks * slot);
    begin(w, s);
    for (int to = 0; to < ranks; to++) {
        buffers[to] = filled(size, size + rank * ranks + to);
        MPI_Aint at = w->at[to] + rank * slot + 1;
        if (s == LOCK_ALL) {
            MPI_Rput(buffers[to], size, MPI_BYTE, to, at, size, MPI_BYTE, w->win, &requests[to]);
            MPI_Wait(&requests[to], MPI_STATUS_IGNORE);
            memset(buffers[to], 0, size);
        } else {
            MPI_Put(buffers[to], size, MPI_BYTE, to, at, size, MPI_BYTE, w->win);
        }
    }
    end(w, s);
    for (int from = 0; from < ranks; from++) {
        require(w->memory[from * slot] == 0, "written before a put of this size", size);
        verify(memcpy(buffers[from], w->memory + from * slot + 1, size + 1), size, size + from * ranks + rank);
    }

    begin(w, s);
    for (int to = 0; to < ranks; to++) {
        MPI_Aint at = w->at[to] + next * slot + 1;
        if (s == LOCK_ALL) {
            MPI_Rget(buffers[to] = blank(size), size, MPI_BYTE, to, at, size, MPI_BYTE, w->win, &requests[to]);
        } else {
            MPI_Get(buffers[to] = blank(size), size, MPI_BYTE, to, at, size, MPI_BYTE, w->win);
        }
    }
    MPI_Waitall(s == LOCK_ALL ? ranks : 0, requests, MPI_STATUSES_IGNORE);
    end(w, s);
    for (int to = 0; to < ranks; to++) {
        verify(buffers[to], size, size + next * ranks + to);
    }
    MPI_Barrier(WORLD);
}

/* Every third int of the origin goes to every second of the next rank, and comes back packed. */
static void types(const window *w, style s)
{
    MPI_Datatype thirds, seconds;
    MPI_Type_vector(ELEMENTS, 1, 3, MPI_INT, &thirds);
    MPI_Type_vector(ELEMENTS, 1, 2, MPI_INT, &seconds);
    MPI_Type_commit(&thirds);
    MPI_Type_commit(&seconds);
    const int to = (rank + 1) % ranks, from = (rank + ranks - 1) % ranks;
    int out[3 * ELEMENTS], in[ELEMENTS], *here = memset(w->memory, 0, 2 * sizeof in);
    for (int i = 0; i < 3 * ELEMENTS; i++) {
        out[i] = 1000 * rank + i;
    }
    begin(w, s);
    MPI_Put(out, 1, thirds, to, w->at[to], 1, seconds, w->win);
    end(w, s);
    begin(w, s);
    MPI_Get(in, ELEMENTS, MPI_INT, to, w->at[to], 1, seconds, w->win);
    end(w, s);
    for (int i = 0; i < ELEMENTS; i++) {
        require(here[2 * i] == 1000 * from + 3 * i && here[2 * i + 1] == 0, "wrong element after a strided put", i);
        require(in[i] == out[3 * i], "wrong element after a strided get", i);
    }
    MPI_Type_free(&thirds);
    MPI_Type_free(&seconds);
    MPI_Barrier(WORLD);
}
