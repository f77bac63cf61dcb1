/* Open MPI's op.h includes this, but Open MPI does not install it. op.h needs one macro from it,
 * and only for a Fortran program's own operations, which windows do not allow. */
#ifndef OMPI_INT_2_FINT
#define OMPI_INT_2_FINT(number) ((MPI_Fint) (number))
#endif
