/* Makes the calls of a plan. */
#ifndef MODEL_ISSUE_H
#define MODEL_ISSUE_H

#include "window.h"

/* Starts a call of this rank, and frees its datatypes at once. */
void issue(const window *w, const story *st, const call *c);

#endif
