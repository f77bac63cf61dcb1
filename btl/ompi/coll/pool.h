/* Memory for early messages and partial results. Some is kept for reuse, so that a repeated collective allocates none. */
#ifndef XENSOCK_COLL_POOL_H
#define XENSOCK_COLL_POOL_H

#include <stddef.h>

/* Returns memory that is aligned as malloc's is, or NULL. */
void *xs_pool_get(size_t size);
/* Takes back what xs_pool_get has returned, even NULL. */
void xs_pool_put(void *memory);
/* Frees what has been kept. No other thread may be using the pool. */
void xs_pool_trim(void);

#endif
