package compat

import (
	"cmp"
	"context"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/request"
	"github.com/stepmgr/stepmgr/internal/cli/display"
)

// userNames caches the names of users.
var userNames = new(display.Screen)

// describeCaller returns who runs this command, and where.
func describeCaller() request.Caller {
	directory, _ := syscall.Getwd() // If it has gone, a later step reports that.
	return request.Caller{
		User: userNames.User(uint32(os.Geteuid())), UID: os.Geteuid(), GID: os.Getegid(),
		Host: forms.Host(), Directory: directory, Environment: os.Environ(), Now: time.Now(),
	}
}

// capacityOf returns the resources that a node offers to jobs.
func capacityOf(node api.Node) (all request.Capacity) {
	set := func(list string) cgroup.CPUSet {
		cpus, _ := cgroup.ParseCPUSet(list) // The manager has written it.
		return cpus
	}
	all.CPUs = uint64(len(set(node.CPUs.Online).Minus(set(node.CPUs.Reserved)).Minus(set(node.CPUs.Forbidden))))
	all.MemoryBytes = node.Memory.TotalBytes - min(node.Memory.ReservedBytes, node.Memory.TotalBytes)
	for _, resource := range node.Gres {
		if resource.Name == "gpu" {
			all.GPUs += resource.Count
		}
	}
	return all
}

// capacityFor asks the manager for the node's capacity, but only if the options request
// all of some resource.
func capacityFor(ctx context.Context, options request.Options, manager *client.Client) (request.Capacity, error) {
	if !options.NeedsCapacity() {
		return request.Capacity{}, nil
	}
	node, err := manager.Node(ctx)
	return capacityOf(node), err
}

func number[N int | uint32 | uint64](n N) string { return strconv.FormatUint(uint64(n), 10) }

// orNull returns "(null)" for an empty value, as squeue and scontrol print it.
func orNull(text string) string { return cmp.Or(text, "(null)") }
