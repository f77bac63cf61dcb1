/* The trees along which data spreads from a root, or gathers at one. */
#ifndef XENSOCK_COLL_TREE_H
#define XENSOCK_COLL_TREE_H

#include "transfer.h"

/* One rank's part of a tree. Within a team every subtree is a run of consecutive members, so a reduction that takes
 * the children from last to first keeps the order of its operands. */
typedef struct {
    int parent; /* XS_NOBODY at the root */
    int child_count;
    size_t segment; /* longer data passes through in segments of so many bytes */
    int children[2 * 31];
} xs_tree;

/* These two choose the tree for size bytes. This one spans the communicator, and enters each host once. */
void xs_tree_from_root(xs_tree *tree, const xs_topology *topology, int root, size_t size);
/* This one spans this rank's host, from its leader. */
void xs_tree_from_leader(xs_tree *tree, const xs_topology *topology, size_t size);

/* bcast.c: passes the root's data down a tree. */
int xs_spread(xs_module *module, const xs_tree *tree, xs_buffer data);

#endif
