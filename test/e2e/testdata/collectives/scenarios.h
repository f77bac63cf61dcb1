/* The scenarios that main.c lists, and what they share. */
#ifndef COLLECTIVES_SCENARIOS_H
#define COLLECTIVES_SCENARIOS_H

#include "call.h"

/* Runs a few random calls on a communicator that is made from the parent, or on the parent itself. */
void run_round(stream s, MPI_Comm parent, int most_bytes);

/* Checks that all ranks get the same bits from inexact reductions, and returns a digest of them. */
uint64_t digest_of_reductions(MPI_Comm comm, int most_bytes);

void check_barriers(void);
void check_operators(void);
void run_ahead(void);
void gather_without_a_copy(void);
void reuse_communicators(void);
void count_network_bytes(int bytes);
void survive_deaths(void);

#endif
