/*
 * Forces a race in the slurmstepd of an extern step. As the step ends, one thread takes on
 * the job owner's effective uid to clean up after X11, while the main thread calls the plugins.
 * This library changes only the timing: preloaded, it holds the first thread once that has
 * dropped its privileges, and as a plugin, it holds the main thread until then.
 */
#define _GNU_SOURCE

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include <slurm/slurm.h>
#include <slurm/spank.h>

SPANK_PLUGIN(hold_drop, 1)

/* slurmd passes LD_PRELOAD on to programs that lack Slurm's functions. */
#pragma weak spank_get_item
#pragma weak spank_remote

static uint32_t job;
static atomic_bool is_extern, dropped, forked;

static void wait_for(atomic_bool *condition)
{
	for (int tries = 0; tries < 3000 && !*condition; tries++)
		usleep(10000);
}

int seteuid(uid_t uid)
{
	int (*real_seteuid)(uid_t) = dlsym(RTLD_NEXT, "seteuid");
	int result = real_seteuid(uid);

	if (is_extern && uid != 0 && gettid() != getpid()) {
		dropped = true;
		wait_for(&forked);
	}
	return result;
}

/* The owner of the file tells the test whose uid the next plugin's child inherited. */
static void note_fork(void)
{
	char path[32];

	snprintf(path, sizeof(path), "/tmp/forked-%u", job);
	close(creat(path, 0600));
	forked = true;
}

int slurm_spank_init(spank_t spank, int count, char **arguments)
{
	uint32_t step;

	if (spank_remote(spank) && spank_get_item(spank, S_JOB_STEPID, &step) == ESPANK_SUCCESS)
		is_extern = step == SLURM_EXTERN_CONT && spank_get_item(spank, S_JOB_ID, &job) == ESPANK_SUCCESS;
	return 0;
}

int slurm_spank_exit(spank_t spank, int count, char **arguments)
{
	if (is_extern) {
		wait_for(&dropped);
		pthread_atfork(NULL, note_fork, NULL);
	}
	return 0;
}
