/* Sums the ranks of an MPI job. Each then says where it runs, and under which limits. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	char command[64];
	int rank, sum;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	MPI_Finalize();
	snprintf(command, sizeof(command), "whereami rank%d-sum%d", rank, sum);
	return system(command) != 0;
}
