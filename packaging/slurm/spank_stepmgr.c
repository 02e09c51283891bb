/*
 * Slurm's SPANK plugin for stepmgr; see docs/slurm-plugin.md. It decides nothing: each
 * callback hands what Slurm knows to "stepmgr spank" and carries out the reply.
 *
 * In plugstack.conf:  required spank_stepmgr.so [program=PATH] [timeout=SECONDS]
 */
#define _GNU_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <slurm/slurm.h>
#include <slurm/spank.h>

SPANK_PLUGIN(stepmgr, 1)

enum {
	MAX_WORDS = 20,
	MAX_TEXT = 4096,
	MAX_TRIES = 10,
	/* The time that stepmgr gets beyond its own deadline, so that it can say why it gave up. */
	SLACK_SECONDS = 2,
	/* slurmctld gives a job with this return code the state OUT_OF_MEMORY. */
	OUT_OF_MEMORY = 253,
};

/* An argument vector, or an environment. */
struct words {
	char *word[MAX_WORDS + 1];
	int count;
	bool incomplete;
	/* The command may take (1 + extra_timeouts) times the timeout. */
	int extra_timeouts;
};

/*
 * A verdict says whether the step's tasks could be placed. It is kept in shared memory,
 * because the tasks are forked before the result is known.
 */
struct verdict {
	bool placed;
	char reason[MAX_TEXT];
	/* The first task to take the lock turns on --oom-kill-step for the whole step. */
	pthread_mutex_t lock;
	bool oom_kills_step;
};

static const char *program = "/usr/bin/stepmgr";
static int timeout_seconds = 30;

/* These describe the one step that this slurmstepd runs. */
static struct verdict *verdict;
static pid_t stepd;
static uint32_t task_count, forked, exited;
static char *pids, *statuses;
static char job_gpus[MAX_TEXT], step_gpus[MAX_TEXT];
static bool told, prolog_fails;

__attribute__((format(printf, 2, 3)))
static void add(struct words *words, const char *format, ...)
{
	va_list values;

	va_start(values, format);
	if (words->count < MAX_WORDS && vasprintf(&words->word[words->count], format, values) >= 0)
		words->count++;
	else
		words->incomplete = true;
	words->word[words->count] = NULL;
	va_end(values);
}

static void discard(struct words *words)
{
	while (words->count > 0)
		free(words->word[--words->count]);
}

/* Appends to a list of numbers. A failure is fatal, because an incomplete list would leave out a task. */
static void append(char **list, int number)
{
	char *longer;

	if (asprintf(&longer, "%s%s%d", *list ? *list : "", *list ? "," : "", number) < 0)
		abort();
	free(*list);
	*list = longer;
}

static int configure(int count, char **arguments)
{
	for (int i = 0; i < count; i++) {
		char junk;

		if (strncmp(arguments[i], "program=/", 9) == 0) {
			program = arguments[i] + 8;
		} else if (sscanf(arguments[i], "timeout=%5d%c", &timeout_seconds, &junk) != 1 || timeout_seconds < 1) {
			slurm_error("stepmgr: bad argument \"%s\" in plugstack.conf; use program=/PATH or timeout=SECONDS", arguments[i]);
			return -1;
		}
	}
	return 0;
}

static struct words command(spank_t spank, const char *callback)
{
	struct words words = { 0 };
	uint32_t job = 0, step = 0;

	add(&words, "%s", program);
	add(&words, "spank");
	add(&words, "%s", callback);
	spank_get_item(spank, S_JOB_ID, &job);
	if (spank_get_item(spank, S_JOB_STEPID, &step) == ESPANK_SUCCESS && spank_remote(spank))
		add(&words, "%u.%u", job, step);
	else
		add(&words, "%u", job);
	add(&words, "--timeout=%ds", timeout_seconds);
	return words;
}

static int64_t milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Reads until the output ends or the buffer is full. Returns false if the deadline comes first. */
static bool read_reply(pid_t child, int fd, int64_t deadline, char *reply)
{
	struct pollfd input = { .fd = fd, .events = POLLIN };
	size_t length = 0;

	while (milliseconds() < deadline) {
		if (poll(&input, 1, 250) <= 0) {
			/* "scontrol suspend" stops the child too, as if it were part of the step. */
			kill(child, SIGCONT);
			continue;
		}
		ssize_t got = read(fd, reply + length, MAX_TEXT - 1 - length);
		if (got == 0)
			return true;
		if (got > 0)
			reply[length += got] = '\0';
	}
	return false;
}

/*
 * Any thread of slurmstepd may switch to the job owner's effective ids for a moment, which
 * changes them for all threads. One thread does so just as the extern step exits. A child
 * that is forked in that moment keeps those ids, and the manager would refuse its call. So
 * the child switches back to the real ids. That gives a task no privilege, because there
 * the real ids are the owner's too.
 */
static bool use_real_ids(void)
{
	return seteuid(getuid()) == 0 && setegid(getgid()) == 0;
}

static int seconds_for(const struct words *words)
{
	return (1 + words->extra_timeouts) * timeout_seconds + SLACK_SECONDS;
}

/* Returns stepmgr's wait status, or -1 if there is none. */
static int run_once(const struct words *words, char *const environment[], int64_t deadline, char *reply)
{
	int ends[2], status = -1;

	reply[0] = '\0';
	if (pipe2(ends, O_CLOEXEC) < 0)
		return -1;
	/* posix_spawn would block until the exec, and the exec can hang on a file system. */
	pid_t child = fork();
	if (child == 0) {
		if (use_real_ids() && dup2(ends[1], STDOUT_FILENO) >= 0 && dup2(ends[1], STDERR_FILENO) >= 0)
			execve(program, words->word, environment);
		_exit(127);
	}
	close(ends[1]);
	if (child > 0 && !read_reply(child, ends[0], deadline, reply)) {
		kill(child, SIGKILL);
		snprintf(reply, MAX_TEXT, "stepmgr: %s has not answered within %d s; check the node's load and file systems",
			 program, seconds_for(words));
	}
	close(ends[0]);
	/* A child that is blocked in the kernel survives SIGKILL, so this wait has a limit too. */
	for (int tries = 0; child > 0 && tries < SLACK_SECONDS * 1000 && waitpid(child, &status, WNOHANG) == 0; tries++)
		usleep(1000);
	return status;
}

/* Runs stepmgr. Afterwards reply holds its output, or a message that says what went wrong. */
static bool run(const struct words *words, char *const environment[], char *reply)
{
	int64_t deadline = milliseconds() + seconds_for(words) * 1000;
	int status, tries = 0;

	if (words->incomplete) {
		snprintf(reply, MAX_TEXT, "stepmgr: cannot collect the step's details; build the plugin for this release of Slurm");
		return false;
	}
	/*
	 * Slurm's signals to a step reach every child of slurmstepd, so try again if a signal
	 * has killed stepmgr. Every call is safe to repeat.
	 */
	do
		status = run_once(words, environment, deadline, reply);
	while (WIFSIGNALED(status) && ++tries < MAX_TRIES && milliseconds() < deadline);
	if (status != 0 && reply[0] == '\0')
		snprintf(reply, MAX_TEXT, "stepmgr: cannot run %s (wait status %d); check program= in plugstack.conf", program, status);
	return status == 0;
}

#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(25, 11, 0)
/* A plugin cannot learn the job's SLUID. If that field is 0, slurmctld finds the job by its number. */
static slurm_step_id_t id_of(uint32_t job, uint32_t step)
{
	slurm_step_id_t id = SLURM_STEP_ID_INITIALIZER;

	id.job_id = job;
	id.step_id = step;
	return id;
}
#endif

/* Slurm's MessageTimeout bounds this call. */
static int fail_job(spank_t spank)
{
	uint32_t job;

	if (spank_get_item(spank, S_JOB_ID, &job) != ESPANK_SUCCESS)
		return SLURM_ERROR;
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(25, 11, 0)
	slurm_step_id_t id = id_of(job, NO_VAL);

	return slurm_complete_job(&id, OUT_OF_MEMORY);
#else
	return slurm_complete_job(job, OUT_OF_MEMORY);
#endif
}

/* Kills the step on all its nodes. Slurm's MessageTimeout bounds this call too. */
static int kill_step(spank_t spank)
{
	uint32_t job, step;

	if (spank_get_item(spank, S_JOB_ID, &job) != ESPANK_SUCCESS || spank_get_item(spank, S_JOB_STEPID, &step) != ESPANK_SUCCESS)
		return SLURM_ERROR;
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(25, 11, 0)
	slurm_step_id_t id = id_of(job, step);

	return slurm_kill_job_step(&id, SIGKILL, 0);
#else
	return slurm_kill_job_step(job, step, SIGKILL, 0);
#endif
}

static void obey(spank_t spank, char *reply)
{
	for (char *line; (line = strsep(&reply, "\n")) != NULL;) {
		char *value;

		if (strncmp(line, "say ", 4) == 0) {
			slurm_error("stepmgr: %s", line + 4);
			told = true;
		} else if (strncmp(line, "setenv ", 7) == 0 && (value = strchr(line, '=')) != NULL) {
			*value++ = '\0';
			spank_setenv(spank, line + 7, value, 1);
		} else if (strncmp(line, "unsetenv ", 9) == 0) {
			spank_unsetenv(spank, line + 9);
		} else if (strncmp(line, "fail-job", 8) == 0) {
			if (fail_job(spank) != SLURM_SUCCESS)
				slurm_info("stepmgr: cannot mark the job as out of memory: %m");
		} else if (strncmp(line, "kill-step", 9) == 0) {
			if (kill_step(spank) != SLURM_SUCCESS)
				slurm_info("stepmgr: cannot kill the step on its other nodes: %m");
		} else if (strncmp(line, "fail-prolog", 11) == 0) {
			prolog_fails = true;
		} else if (line[0] != '\0') {
			slurm_error("%s", line);
		}
	}
}

static char *const no_environment[] = { NULL };

static bool call(spank_t spank, struct words *words, char *const environment[])
{
	char reply[MAX_TEXT];
	bool succeeded = run(words, environment, reply);

	discard(words);
	obey(spank, reply);
	return succeeded;
}

/* The lock is robust, because a task can be killed while it holds it. */
static bool init_shared_lock(pthread_mutex_t *lock)
{
	pthread_mutexattr_t kind;

	return pthread_mutexattr_init(&kind) == 0 && pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED) == 0 &&
	       pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST) == 0 && pthread_mutex_init(lock, &kind) == 0;
}

int slurm_spank_init(spank_t spank, int count, char **arguments)
{
	if (configure(count, arguments) < 0)
		return -1;
	if (!spank_remote(spank))
		return 0;
	verdict = mmap(NULL, sizeof(*verdict), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (verdict == MAP_FAILED || !init_shared_lock(&verdict->lock)) {
		verdict = NULL;
		return -1;
	}
	stepd = getpid();
	spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &task_count);
	/* --gpu-bind narrows these for each task later. */
	spank_getenv(spank, "SLURM_JOB_GPUS", job_gpus, sizeof(job_gpus));
	spank_getenv(spank, "SLURM_STEP_GPUS", step_gpus, sizeof(step_gpus));
	/*
	 * proctrack/linuxproc finds a step's processes by their parents. Become a subreaper,
	 * so that Slurm can still suspend and signal a process that has daemonised.
	 */
	return prctl(PR_SET_CHILD_SUBREAPER, 1);
}

/*
 * Asks stepmgr to drain the node if the manager is down. The prolog's variables can be
 * trusted, because no user can set them.
 */
static void check_manager(spank_t spank)
{
	struct words words = command(spank, "check-manager"), environment = { 0 };
	const char *node = getenv("SLURMD_NODENAME"), *conf = getenv("SLURM_CONF");

	add(&words, "--node=%s", node ? node : "");
	add(&words, "--stepd=%d", getpid());
	if (conf)
		add(&environment, "SLURM_CONF=%s", conf);
	/* The command waits for the manager first, and then for slurmctld. */
	words.extra_timeouts = 1;
	call(spank, &words, environment.word);
	discard(&environment);
}

/*
 * If the prolog fails, Slurm drains the node with a reason of its own, and holds the job.
 * So it fails only as a last resort.
 */
int slurm_spank_job_prolog(spank_t spank, int count, char **arguments)
{
	if (configure(count, arguments) < 0)
		return -1;
	if (access(program, X_OK) < 0 && errno == ENOENT) {
		slurm_error("stepmgr: %s does not exist; install stepmgr, or correct program= in plugstack.conf", program);
		return -1;
	}
	struct words words = command(spank, "prolog");
	const char *gpus = getenv("SLURM_JOB_GPUS");

	add(&words, "--job-gpus=%s", gpus ? gpus : "");
	/* If this call fails, the job's tasks will report the problem to the user. */
	call(spank, &words, no_environment);
	check_manager(spank);
	return prolog_fails ? -1 : 0;
}

static void add_allocation(spank_t spank, struct words *words, const char *of, spank_item_t memory_item, spank_item_t cores_item)
{
	uint64_t memory = 0;
	char *cores = NULL;

	if (spank_get_item(spank, memory_item, &memory) != ESPANK_SUCCESS || spank_get_item(spank, cores_item, &cores) != ESPANK_SUCCESS)
		words->incomplete = true;
	add(words, "--%s-mem=%llu", of, (unsigned long long)memory);
	add(words, "--%s-cores=%s", of, cores ? cores : "");
}

/*
 * slurmstepd holds back every task until this callback has run for the last task, so one
 * call can place them all.
 */
int slurm_spank_task_post_fork(spank_t spank, int count __attribute__((unused)), char **arguments __attribute__((unused)))
{
	uid_t uid = 0;
	pid_t pid;

	/* Slurm goes on after a failed slurm_spank_init if plugstack.conf says "optional". */
	if (!verdict)
		return 0;
	/* The extern step has no task to ask about. */
	if (spank_get_item(spank, S_TASK_PID, &pid) == ESPANK_SUCCESS) {
		append(&pids, pid);
		if (++forked < task_count)
			return 0;
	}
	struct words words = command(spank, "place");

	if (spank_get_item(spank, S_JOB_UID, &uid) != ESPANK_SUCCESS)
		words.incomplete = true;
	add(&words, "--uid=%u", uid);
	add(&words, "--stepd=%d", stepd);
	if (pids)
		add(&words, "--tasks=%s", pids);
	add_allocation(spank, &words, "job", S_JOB_ALLOC_MEM, S_JOB_ALLOC_CORES);
	add_allocation(spank, &words, "step", S_STEP_ALLOC_MEM, S_STEP_ALLOC_CORES);
	add(&words, "--step-gpus=%s", step_gpus);

	/* Returning an error here would drain the node. Instead, each task reads the verdict and exits. */
	verdict->placed = run(&words, no_environment, verdict->reason);
	discard(&words);
	verdict->reason[strcspn(verdict->reason, "\n")] = '\0';
	if (!verdict->placed && !pids)
		slurm_error("%s", verdict->reason);
	return 0;
}

/*
 * Slurm writes the step's own setting into the variable only just before a task's exec.
 * Until then, and always in a release without the flag, it holds whatever was inherited.
 */
static bool task_has_oom_kill_step(spank_t spank)
{
	char value[2];

	return SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(24, 11, 0) &&
	       spank_getenv(spank, "SLURM_OOM_KILL_STEP", value, sizeof(value)) == ESPANK_SUCCESS && value[0] == '1';
}

/*
 * No task continues before the setting is in force. The call is made as the step's owner,
 * who may turn the setting on but not off.
 */
static bool turn_on_oom_kill_step(spank_t spank)
{
	if (pthread_mutex_lock(&verdict->lock) == EOWNERDEAD)
		pthread_mutex_consistent(&verdict->lock);
	if (!verdict->oom_kills_step) {
		struct words words = command(spank, "oom-kill-step");

		verdict->oom_kills_step = call(spank, &words, no_environment);
	}
	bool on = verdict->oom_kills_step;

	pthread_mutex_unlock(&verdict->lock);
	return on;
}

/* This runs in each task, as its user, just before the exec. */
int slurm_spank_task_init(spank_t spank, int count __attribute__((unused)), char **arguments __attribute__((unused)))
{
	static const char *const variables[] = { "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL" };
	struct words environment = { 0 };
	char value[MAX_TEXT];

	/* Exit rather than return an error, which Slurm would ignore if plugstack.conf said "optional". */
	if (!verdict || !verdict->placed) {
		slurm_error("the task was not started, because it cannot be confined: %s", verdict ? verdict->reason : "stepmgr: the plugin could not be set up; see the log of slurmd");
		_exit(1);
	}
	if (task_has_oom_kill_step(spank) && !turn_on_oom_kill_step(spank)) {
		slurm_error("the task was not started, because --oom-kill-step cannot be enforced");
		_exit(1);
	}
	for (size_t i = 0; i < sizeof(variables) / sizeof(*variables); i++)
		if (spank_getenv(spank, variables[i], value, sizeof(value)) == ESPANK_SUCCESS)
			add(&environment, "%s=%s", variables[i], value);
	/* A task without GPUs may still have inherited a variable that names some. */
	if (job_gpus[0] == '\0' && step_gpus[0] == '\0' && !environment.word[0])
		return 0;
	struct words words = command(spank, "environment");

	add(&words, "--can-unset");
	bool succeeded = call(spank, &words, environment.word);

	discard(&environment);
	return succeeded ? 0 : -1;
}

/* This is the last callback from which a message still reaches the user. */
int slurm_spank_task_exit(spank_t spank, int count __attribute__((unused)), char **arguments __attribute__((unused)))
{
	uint32_t nodes = 0;
	int status = 0;

	if (!verdict || !verdict->placed || spank_get_item(spank, S_TASK_EXIT_STATUS, &status) != ESPANK_SUCCESS)
		return 0;
	append(&statuses, status);
	if (++exited < task_count && (status == 0 || told))
		return 0;
	struct words words = command(spank, "task-exit");

	add(&words, "--task-count=%u", task_count);
	add(&words, "--statuses=%s", statuses);
	add(&words, "--told=%d", told);
	if (verdict->oom_kills_step && spank_get_item(spank, S_JOB_NNODES, &nodes) == ESPANK_SUCCESS && nodes > 1)
		add(&words, "--oom-kill-step");
	call(spank, &words, no_environment);
	return 0;
}

int slurm_spank_exit(spank_t spank, int count __attribute__((unused)), char **arguments __attribute__((unused)))
{
	/* Only the extern step ends here. A step with tasks was ended when its last task exited. */
	if (verdict && verdict->placed && !pids) {
		struct words words = command(spank, "extern-exit");

		call(spank, &words, no_environment);
	}
	return 0;
}

int slurm_spank_job_epilog(spank_t spank, int count, char **arguments)
{
	if (configure(count, arguments) < 0)
		return -1;
	struct words words = command(spank, "epilog");

	/* If this call fails, the next epilog on this node ends the job. */
	call(spank, &words, no_environment);
	return 0;
}
