package plan

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/migrate"
)

const legacyArgs = "systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1"

type files map[string]string

// A node is a legacy machine's configuration in a scratch directory.
type node struct {
	facts
	dir string
}

func newNode(t *testing.T, extra files) *node {
	t.Helper()
	all := files{
		"/proc/cmdline":              "BOOT_IMAGE=/vmlinuz ro " + legacyArgs + "\n",
		"/proc/filesystems":          "nodev\tcgroup\nnodev\tcgroup2\n",
		"/proc/sys/kernel/osrelease": "6.1.0-9\n",
		"/run/systemd/system/x":      "",
	}
	maps.Copy(all, extra)
	dir := t.TempDir()
	for name, text := range all {
		if err := os.MkdirAll(filepath.Dir(dir+name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(dir+name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return &node{facts{layout: migrate.Layout{Mode: migrate.Legacy}, root: os.DirFS(dir), systemd: "systemd 252 (252.6-1)"}, dir}
}

func (n *node) step(t *testing.T, code string) Step {
	t.Helper()
	for _, s := range n.plan().Steps {
		if s.Code == code {
			return s
		}
	}
	t.Fatalf("no step %s in %+v", code, n.plan())
	return Step{}
}

// follow runs a step's edits on the scratch directory, and returns its other commands.
func (n *node) follow(t *testing.T, code string) (others string) {
	t.Helper()
	for _, command := range n.step(t, code).Commands {
		if program, _, _ := strings.Cut(command, " "); !slices.Contains([]string{"sed", "mkdir", "printf"}, program) {
			others += command
			continue
		}
		command = strings.NewReplacer(" /etc/", " "+n.dir+"/etc/", " /boot/", " "+n.dir+"/boot/").Replace(command)
		if !strings.Contains(command, n.dir) {
			t.Fatalf("%s would leave the scratch directory", command)
		}
		if out, err := exec.Command("sh", "-c", command).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", command, err, out)
		}
	}
	return others
}

func codes(p Plan) string {
	var all []string
	for _, s := range p.Steps {
		all = append(all, s.Code)
	}
	return strings.Join(all, " ")
}

// expect compares texts, whatever their spacing.
func expect(t *testing.T, got, want string) {
	t.Helper()
	if !slices.Equal(strings.Fields(got), strings.Fields(want)) {
		t.Errorf("\nhave %s\nwant %s", got, want)
	}
}

func TestEverythingInOrder(t *testing.T) {
	n := newNode(t, files{
		"/proc/cmdline":                       legacyArgs + " init=/sbin/early",
		"/sbin/early":                         "#!/bin/sh\nmount -t cgroup -o cpu none /cpu\n",
		"/etc/slurm/site.conf":                "# CgroupPlugin=cgroup/v1\r\n cgroupplugin = \"cgroup/v1\" # pinned\r\n",
		"/etc/cgconfig.conf":                  "mount {\n cpu = /cgroup/cpu;\n}\n",
		"/etc/systemd/system.conf":            "[Manager]\n#JoinControllers=cpu,cpuacct\n",
		"/etc/systemd/system.conf.d/hpc.conf": "[Manager]\n JoinControllers = cpu,memory\n",
		"/etc/systemd/system/cg.mount":        "[Mount]\nWhere=/cg\nType=cgroup\n",
		"/etc/systemd/system/data.mount":      "[Mount]\nWhere=/data\nType=xfs\n",
		"/etc/fstab":                          "/dev/a /cgroup ext4 rw 0 0\n#none /cg+1 cgroup cpu\n none\t/cg+1\tcgroup\tmemory 0 0\nt /sys/fs/cgroup/ tmpfs rw\n",

		"/etc/systemd/system/sysinit.target.wants/cgconfig.service": "",
	})
	n.slurm, n.docker = "slurm-wlm 20.11.4", "Docker version 19.03.15, build 99e3ed8"
	n.foreign = []foreignTree{{name: "batch", hierarchies: []string{"cpu"}, processes: 2, sample: []string{"solve (7)"}}}
	expect(t, codes(n.plan()), "kernel-version systemd-version v1-users slurm docker libcgroup join-controllers fstab mount-units init-wrapper kernel-args drain reboot verify")
	expect(t, n.step(t, "v1-users").Details[0], "/batch in cpu holds 2 processes, such as solve (7).")
	expect(t, strings.Join(n.plan().KernelArgs.Remove, " "), legacyArgs+" init=/sbin/early")
	expect(t, n.follow(t, "libcgroup"), "systemctl disable cgconfig.service")
	expect(t, n.follow(t, "mount-units"), "systemctl disable cg.mount")

	original := n.read("/etc/fstab")
	for _, code := range []string{"slurm", "join-controllers", "fstab"} {
		n.follow(t, code)
	}
	expect(t, n.read("/etc/fstab"), "/dev/a /cgroup ext4 rw 0 0 #none /cg+1 cgroup cpu # none /cg+1 cgroup memory 0 0 #t /sys/fs/cgroup/ tmpfs rw")
	expect(t, n.read("/etc/fstab"+backupSuffix), original)
	expect(t, n.read("/etc/slurm/site.conf"), `# CgroupPlugin=cgroup/v1 cgroupplugin = "autodetect" # pinned`)
	n.slurm, n.docker, n.foreign = "slurm 22.05.8", "Docker version 20.10.5", nil
	expect(t, codes(n.plan()), "kernel-version systemd-version libcgroup mount-units init-wrapper kernel-args drain reboot verify")
}

func TestNodesThatKeepTheirMode(t *testing.T) {
	unified := newNode(t, nil)
	unified.layout.Mode = migrate.Unified
	stray := *unified
	stray.onV1 = []string{"net_cls"}
	subtree := newNode(t, nil)
	subtree.layout.Hierarchies = []migrate.Hierarchy{{Version: 1, Mounts: []migrate.Mount{{Point: "/cg", Root: "/box"}}}}
	for _, c := range []struct {
		node           *node
		summary, steps string
	}{
		{unified, "nothing to do", ""},
		{&stray, "still holds net_cls", "stray-controllers drain reboot verify"},
		{newNode(t, files{"/run/.containerenv": ""}), "host decides", ""},
		{subtree, "host decides", ""},
	} {
		p := c.node.plan()
		if expect(t, codes(p), c.steps); !strings.Contains(p.Summary, c.summary) || p.KernelArgs != nil {
			t.Errorf("want %q and no arguments, have %+v", c.summary, p)
		}
	}
}

func TestVersionsThatBlock(t *testing.T) {
	for _, c := range []struct {
		release, systemd      string
		oldKernel, oldSystemd bool
	}{
		{"5.10.0-33-amd64", "systemd 247 (247.3-7)", false, false},
		{"4.19.0-27-amd64", "systemd 241 (241)", true, true},
		{"4.18.0-553.el8_10.x86_64", "systemd 239 (239-82.el8)", false, false},
		{"4.18.0-80.el8.x86_64", "systemd 239", true, true},
		{"6.12.1", "", false, true},
	} {
		n := newNode(t, files{"/proc/sys/kernel/osrelease": c.release})
		n.systemd = c.systemd
		if n.step(t, "kernel-version").Manual != c.oldKernel || n.step(t, "systemd-version").Manual != c.oldSystemd {
			t.Errorf("%+v: have %+v", c, n.plan().Steps[:2])
		}
	}
	if s := newNode(t, files{"/proc/filesystems": "nodev\tcgroup\n"}).step(t, "kernel-version"); !s.Manual {
		t.Errorf("a kernel without cgroup2 passes: %+v", s)
	}
}
