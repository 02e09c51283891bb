package legacy

// CPUTime reads only the CPUUSec of Usage.
func (g *Group) CPUTime() *uint64 {
	if m, ok := g.member("cpuacct"); ok {
		if nsec := m.Dir.Number("cpuacct.usage"); nsec != nil {
			return new(*nsec / 1000)
		}
	}
	return nil
}

// MemoryInUse reads only the MemoryBytes of Usage.
func (g *Group) MemoryInUse() *uint64 {
	if m, ok := g.member("memory"); ok {
		return m.Dir.Number("memory.usage_in_bytes")
	}
	return nil
}
