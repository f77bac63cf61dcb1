/* The real window of a round. */
#ifndef MODEL_WINDOW_H
#define MODEL_WINDOW_H

#include "image.h"
#include "plan.h"

enum { MOST_AREAS = 12 };

typedef struct {
    const plan *plan;
    MPI_Win win;
    image memory;
    MPI_Aint *addresses;        /* of each rank's memory if the window is dynamic, and otherwise 0 */
    uint8_t *areas[MOST_AREAS]; /* attached to a dynamic window */
    int area_count;
} window;

/* These two are collective. The window starts with the actual bytes of the image. */
window open_window(const plan *p, image memory);
void close_window(window *w);

#endif
