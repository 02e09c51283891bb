package api

// A Resource is a generic resource of the node's pool, such as a GPU, or the
// part of one that a step was given.
type Resource struct {
	Name string `json:"name"`
	// Type is empty if it has none.
	Type string `json:"type"`
	// Index is its position among the pool's resources of the same name, starting at 0.
	Index int `json:"index"`
	// Count is 1, except for a counted resource or a device that is divided into shares.
	Count uint64 `json:"count"`
	// Shared says that other resources may have some of its devices too.
	Shared  bool     `json:"shared"`
	Devices []Device `json:"devices"`
	// Vendor and UUID are set for a GPU, if its driver reports them.
	Vendor string `json:"vendor,omitempty"`
	UUID   string `json:"uuid,omitempty"`
}

// A Device describes a device node as it was when it was allocated.
type Device struct {
	Path string `json:"path"`
	// Kind is "c" for a character device and "b" for a block device.
	Kind  string `json:"kind"`
	Major uint32 `json:"major"`
	Minor uint32 `json:"minor"`
}

// A Node lists the resources that a manager can allocate, and the jobs that hold them.
type Node struct {
	CPUs   NodeCPUs       `json:"cpus"`
	Memory NodeMemory     `json:"memory"`
	Gres   []NodeResource `json:"gres"`
	// Problems name the pool's files that are missing or are no devices, and the cards that were not detected.
	Problems []string `json:"problems"`
}

// NodeCPUs has lists of CPUs, such as "0-3,8".
type NodeCPUs struct {
	Online string `json:"online"`
	// Reserved CPUs are kept for the system. Forbidden CPUs are excluded by a cpuset above
	// the jobs. Free CPUs are the remaining ones that no job holds.
	Reserved  string      `json:"reserved"`
	Forbidden string      `json:"forbidden"`
	Free      string      `json:"free"`
	Cores     int         `json:"cores"`
	NUMANodes int         `json:"numa_nodes"`
	Holders   []CPUHolder `json:"holders"`
}

// A CPUHolder is a job or step with CPUs of its own.
type CPUHolder struct {
	ID   string `json:"id"`
	UID  uint32 `json:"uid"`
	CPUs string `json:"cpus"`
	// Exclusive is true for --cpus. It is false for --cpuset, whose CPUs another --cpuset may
	// name too.
	Exclusive bool `json:"exclusive"`
}

// NodeMemory compares the jobs' memory limits with the node's memory. A limit is only a
// ceiling, so the limits may add up to more than the node has.
type NodeMemory struct {
	TotalBytes    uint64 `json:"total_bytes"`
	ReservedBytes uint64 `json:"reserved_bytes"`
	// FreeBytes is the memory that remains after the reserve and all jobs' limits.
	FreeBytes uint64         `json:"free_bytes"`
	Holders   []MemoryHolder `json:"holders"`
}

// A MemoryHolder is a job with a limit on memory.
type MemoryHolder struct {
	ID         string `json:"id"`
	UID        uint32 `json:"uid"`
	LimitBytes uint64 `json:"limit_bytes"`
}

// A NodeResource is a resource of the pool, with how much of it is left.
type NodeResource struct {
	Resource
	Free uint64 `json:"free"`
	// Holders are the ids of the jobs that have the rest.
	Holders []string `json:"holders"`
}
