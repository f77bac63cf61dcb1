/* Compares what MPI has done with what the model expects, and ends the job if they differ. */
#ifndef MODEL_JUDGE_H
#define MODEL_JUDGE_H

#include "window.h"

enum { EVERY_TARGET = -1 };

/* Judges a call that is complete at this rank, its origin, and then overwrites its origin buffer. */
void judge_call(const window *w, const epoch *e, const story *st, const call *c);

/* Does the same for all pending calls to one target, or to EVERY_TARGET. */
void judge_pending_calls(const window *w, const epoch *e, int target);

/* Judges this rank's places of an epoch whose calls are complete at their targets. */
void judge_places(const window *w, const epoch *e);

/* Judges the whole window and all tickets, after the last epoch. It is collective. */
void judge_round(const window *w);

#endif
