/* The model of windows already knows how to draw datatypes and how to work out reductions. */
#include "../model/datatype.c"
#include "../model/element.c"
#include "../model/job.c"
#include "../model/layout.c"
#include "../model/shape.c"
#include "../model/value.c"
