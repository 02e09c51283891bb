package api

// A Resource is a generic resource of the node's pool, such as a GPU, or the
// part of one that a step was given.
type Resource struct {
	Name string `json:"name"`
	// Type is empty if it has none.
	Type string `json:"type"`
	// Index is its place among the pool's resources of that name, from 0.
	Index int `json:"index"`
	// Count is 1 unless it is counted, or divided into shares.
	Count uint64 `json:"count"`
	// Shared says that other resources may have some of its devices too.
	Shared  bool     `json:"shared"`
	Devices []Device `json:"devices"`
	// Vendor and UUID are those of a GPU, as far as its driver tells them.
	Vendor string `json:"vendor,omitempty"`
	UUID   string `json:"uuid,omitempty"`
}

// A Device is a device node as it was when given.
type Device struct {
	Path string `json:"path"`
	// Kind is "c" for a character device and "b" for a block device.
	Kind  string `json:"kind"`
	Major uint32 `json:"major"`
	Minor uint32 `json:"minor"`
}

// A Node is what a manager has to give, and who holds it.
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
	// Reserved are kept for the system, and a cpuset above the jobs leaves out
	// Forbidden. Free are the others that nobody holds.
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
	// Exclusive tells --cpus from --cpuset, whose CPUs another --cpuset may name too.
	Exclusive bool `json:"exclusive"`
}

// NodeMemory sets the jobs' limits against the node's memory. They are ceilings,
// and may add up to more than there is.
type NodeMemory struct {
	TotalBytes    uint64 `json:"total_bytes"`
	ReservedBytes uint64 `json:"reserved_bytes"`
	// FreeBytes is what is neither reserved nor within a job's limit.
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
