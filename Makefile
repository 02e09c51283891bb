VERSION ?= 0.1.0
PREFIX ?= /usr/local
GUEST ?= trixie
# A pattern for go test -run, such as TestGuests/trixie/TestCore.
RUN ?= .
STEPS ?= 5000
SEED ?= 1
LIVE_STEPS ?= 10000

LDFLAGS = -s -w -X github.com/stepmgr/stepmgr/internal/base/version.Version=$(VERSION)
BUILD = CGO_ENABLED=0 go build -trimpath -ldflags "$(LDFLAGS)"
# Tests wait for a seat, so all may start at once. Then no seat idles while any test is left.
VM_TEST = go test -tags integration -count=1 -v -parallel 100 -run '$(value RUN)'

.PHONY: build demo install package test test-unit test-matrix test-slurm test-clients test-containers test-arm64 test-rpm test-deps simulate bench bench-guest bench-native soak lint shell clean help

build: ## Build bin/stepmgr, statically linked
	$(BUILD) -o bin/stepmgr ./cmd/stepmgr

demo: build ## Run a job that overruns its memory limit, and so exits with 137
	bin/stepmgr run --mem 64M -- sh -c 'dd if=/dev/zero of=/dev/null bs=200M count=1; exit 0'; test $$? = 137

install: build ## Install the program, its units and its manual [PREFIX=dir DESTDIR=dir]
	PREFIX="$(PREFIX)" DESTDIR="$(DESTDIR)" VERSION="$(VERSION)" scripts/install bin/stepmgr

package: package-amd64 package-arm64 ## Build a deb and an rpm for each architecture in dist/

package-%:
	GOOS=linux GOARCH=$* $(BUILD) -o bin/$*/stepmgr ./cmd/stepmgr
	scripts/package bin/$*/stepmgr $(VERSION) $* deb dist
	scripts/package bin/$*/stepmgr $(VERSION) $* rpm dist

test: test-deps test-unit ## Run the unit tests, then the VM tests but TestSlow* [RUN=pattern]
	$(VM_TEST) -timeout 90m ./test/integration -skip 'TestSoak|^TestSlow|TestGuests/./^TestSlow'

# By default, each program that has the race detector sleeps for a second as it exits.
test-unit: ## Run the tests that need no VM, with the race detector
	scripts/install-test-deps gcc libc6-dev git dbus-daemon bash-completion zsh fish
	go test ./internal/core/job ./internal/core/queue -run TestSimulator & simulator=$$!; \
	CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 go test -race ./...; others=$$?; wait $$simulator && exit $$others

test-matrix: test-deps ## Check the guests, then run every VM test on each [RUN=pattern]
	$(VM_TEST) -timeout 30m ./test/integration/vm
	$(VM_TEST) -timeout 5h ./test/integration -skip TestSoak -matrix

bench: bench-guest bench-native ## Measure speed, memory and work, in a guest and natively [RUN=pattern PROGRAM=file]

# On cgroup v2 the benchmarks get controllers only in a cgroup that they have to themselves.
bench-native: $(if $(PROGRAM),,build) ## Measure on this machine, as root [RUN=pattern PROGRAM=file LIVE_STEPS=n TRACES=dir]
	scripts/install-test-deps strace
	go test -tags native -v -timeout 1h $(if $(wildcard /run/systemd/system),-exec 'systemd-run --quiet --scope -p Delegate=yes -p TasksMax=infinity') \
		./test/bench/native -bench '$(value RUN)' -benchtime 1x -program '$(abspath $(or $(PROGRAM),bin/stepmgr))' -steps $(LIVE_STEPS) -traces '$(abspath $(TRACES))'

# The other benchmarks are long, and run only if RUN selects them.
bench-guest: RUN := ^Benchmark(Start|Counts|ShortJobs|Cancel|ThousandSteps)
bench-guest: test-deps ## Measure beside systemd-run, crun and Slurm [RUN=pattern PROGRAM=file]
	scripts/install-test-deps strace task-spooler
	go test -tags integration -v -timeout 2h ./test/integration -run '^$$' -bench . -benchtime 1x -measures '$(value RUN)' -program '$(abspath $(PROGRAM))'

simulate: STEPS := 10000000
simulate: ## Run the simulators of the job and the queue at length [STEPS=n]
	go test -count=1 -v -timeout 5h ./internal/core/job -run TestSimulator -steps $(STEPS)
	go test -count=1 -v -timeout 5h ./internal/core/queue -run TestSimulator -workloads 2000

soak: test-deps ## Run a seeded storm on unified and on legacy [STEPS=n SEED=n RACE=1]
	go test -tags integration -count=1 -v -timeout 5h ./test/integration -run TestSoak -soak $(STEPS) -soak-seed $(SEED) $(if $(RACE),-soak-race)

test-slurm: test-deps ## Run Slurm on two guests, with its own cgroups and with the plugin [PART=pattern]
	go test -tags integration,cluster -count=1 -v -timeout 60m ./test/integration -run 'TestCluster/($(value PART))'

test-clients: test-deps ## Run workflow engines on Slurm's commands, and compare those with Slurm [PART=pattern]
	go test -tags integration,clients -count=1 -v -timeout 90m ./test/integration -run '^TestClient.*($(value PART))'

test-containers: test-deps ## Run podman, runc and sudo inside jobs [PART=pattern]
	go test -tags integration -count=1 -v -timeout 60m ./test/integration -run '^TestSlowContainers$$/./($(value PART))'

test-arm64: test-deps ## Run the core suite on the arm64 package, in an emulated guest [PART=pattern]
	scripts/install-test-deps qemu-system-arm cpio openssh-client xz-utils
	CGO_ENABLED=0 GOARCH=arm64 go test -c -vet=off -gcflags='all=-N -l' -o /dev/null ./internal/node/spawn/anchor
	go test -tags integration -count=1 -v -timeout 90m ./test/integration -run '^TestGuests$$/./($(value PART))' -arm64

test-rpm: test-deps ## Install, upgrade and erase the rpm in a guest
	go test -tags integration -count=1 -v -timeout 30m ./test/integration -run '^TestSlowRPM$$'

test-deps: ## Install the Debian packages that the tests need
	scripts/install-test-deps

lint: ## Check formatting and run the Go and shell linters
	scripts/lint

shell: test-deps ## Open a root shell in a guest with the current build [GUEST=name]
	go run ./test/integration/cmd/guest -guest $(GUEST)

clean: ## Remove bin/ and dist/
	rm -rf bin dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
