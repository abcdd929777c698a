/* The MPI communicator, in the library trainhooks-mpi. */
#ifndef TRAINHOOKS_MPI_H
#define TRAINHOOKS_MPI_H

#include <mpi.h>

#include "trainhooks.h"

TH_BEGIN_DECLARATIONS

/* Makes the value of the option `comm`, on a duplicate of `communicator`; the run takes it over.
 * Collective. Call it after MPI_Init, and th_close before MPI_Finalize. Any thread level works,
 * since only the loop's thread calls MPI. If it can't be made, th_open fails and says so. */
TH_API const th_comm *th_mpi_comm(MPI_Comm communicator);

TH_END_DECLARATIONS
#endif
