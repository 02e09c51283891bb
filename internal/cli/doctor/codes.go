package doctor

// A Severity says how much a finding matters. Only Error makes a node unhealthy.
type Severity string

// The severities. OK is the status of a check without findings.
const (
	OK      Severity = "ok"
	Info    Severity = "info"
	Warning Severity = "warning"
	Error   Severity = "error"
)

// A Code names a kind of finding. Scripts match on codes, so a code must never be renamed.
type Code string

// The codes. docs/doctor.md explains each.
const (
	CheckTimedOut Code = "check-timed-out"
	CheckFailed   Code = "check-failed"

	NoCgroups         Code = "no-cgroups"
	LayoutLegacy      Code = "layout-legacy"
	LayoutHybrid      Code = "layout-hybrid"
	StrayV1Controller Code = "stray-v1-controller"
	CoMounted         Code = "co-mounted"
	ReadOnly          Code = "read-only"
	PartlyReadOnly    Code = "partly-read-only"
	UnusualMount      Code = "unusual-mount"

	NoMemoryController Code = "no-memory-controller"
	MissingController  Code = "missing-controller"
	NoSwapAccounting   Code = "no-swap-accounting"
	PromiseDegraded    Code = "promise-degraded"

	BadConfig         Code = "bad-config"
	HistoryUnwritable Code = "history-unwritable"
	HistoryFull       Code = "history-full"
	HistoryDamaged    Code = "history-damaged"
	JobNumberDamaged  Code = "job-number-damaged"
	StateDamaged      Code = "state-damaged"
	DamagedFileKept   Code = "damaged-file-kept"
	NoManager         Code = "no-manager"
	StepStuck         Code = "step-stuck"
	NotRoot           Code = "not-root"

	JobsOnlyImpossible Code = "jobs-only-impossible"
	JobsOnlyNotApplied Code = "jobs-only-not-applied"

	QueueBroken     Code = "queue-broken"
	QueuePaused     Code = "queue-paused"
	QueueUnattended Code = "queue-unattended"
	JobsCannotStart Code = "jobs-cannot-start"

	SessionNotHeld     Code = "session-not-held"
	LogoutEndsJobs     Code = "logout-ends-jobs"
	NotLingering       Code = "not-lingering"
	LogoutKillsSession Code = "logout-kills-session"
	LogindSilent       Code = "logind-silent"

	LeakedCgroup     Code = "leaked-cgroup"
	UnownedProcesses Code = "unowned-processes"
	LeakRemoved      Code = "leak-removed"
	DyingCgroups     Code = "dying-cgroups"

	SlurmStepdStopped  Code = "slurm-stepd-stopped"
	SlurmStepdOutlived Code = "slurm-stepd-outlived"
	SlurmStepdMissing  Code = "slurm-stepd-missing"
	SlurmUnkillable    Code = "slurm-unkillable"
	SlurmLeaked        Code = "slurm-leaked"
	SlurmOOM           Code = "slurm-oom"
	SlurmGPUOrder      Code = "slurm-gpu-order"
	SlurmGPUMissing    Code = "slurm-gpu-missing"

	TestJobFailed       Code = "test-job-failed"
	TestJobInconclusive Code = "test-job-inconclusive"
	TestJobSkipped      Code = "test-job-skipped"
	ServiceStopped      Code = "service-stopped"
)

func severities() map[Code]Severity {
	return map[Code]Severity{
		CheckTimedOut: Error,
		CheckFailed:   Error,

		NoCgroups:         Error,
		LayoutLegacy:      Warning,
		LayoutHybrid:      Warning,
		StrayV1Controller: Warning,
		CoMounted:         Warning,
		ReadOnly:          Error,
		PartlyReadOnly:    Warning,
		UnusualMount:      Info,

		NoMemoryController: Error,
		MissingController:  Warning,
		NoSwapAccounting:   Warning,
		PromiseDegraded:    Warning,

		BadConfig:         Error,
		HistoryUnwritable: Error,
		HistoryFull:       Error,
		HistoryDamaged:    Warning,
		JobNumberDamaged:  Error,
		StateDamaged:      Error,
		DamagedFileKept:   Warning,
		NoManager:         Warning,
		StepStuck:         Error,
		NotRoot:           Info,

		JobsOnlyImpossible: Warning,
		JobsOnlyNotApplied: Warning,

		QueueBroken:     Error,
		QueuePaused:     Info,
		QueueUnattended: Info,
		JobsCannotStart: Warning,

		SessionNotHeld:     Warning,
		LogoutEndsJobs:     Warning,
		NotLingering:       Info,
		LogoutKillsSession: Info,
		LogindSilent:       Warning,

		LeakedCgroup:     Warning,
		UnownedProcesses: Error,
		LeakRemoved:      Info,
		DyingCgroups:     Warning,

		SlurmStepdStopped:  Error,
		SlurmStepdOutlived: Warning,
		SlurmStepdMissing:  Warning,
		SlurmUnkillable:    Error,
		SlurmLeaked:        Warning,
		SlurmOOM:           Info,
		SlurmGPUOrder:      Error,
		SlurmGPUMissing:    Warning,

		TestJobFailed:       Error,
		TestJobInconclusive: Warning,
		TestJobSkipped:      Info,
		ServiceStopped:      Warning,
	}
}
