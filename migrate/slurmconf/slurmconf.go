// Package slurmconf turns Slurm's cgroup.conf, gres.conf and allowed-devices file, with
// the node's Gres from slurm.conf, into a stepmgr.yaml, and reports what became of each key.
package slurmconf

// Import reads the files, and converts what they say about one node. It recognises each
// file's kind by its content. An error names the file and the line at fault. Except in
// Result.YAML, text from the files is not escaped for a terminal.
func Import(paths []string, node string) (Result, error) {
	sources, err := loadAll(paths)
	if err != nil {
		return Result{}, err
	}
	return convert(sources, node)
}

func convert(sources []source, node string) (Result, error) {
	r := Result{Node: node, Files: []File{}, Findings: []Finding{}, Warnings: []Warning{}}
	lines := map[Kind][]line{}
	var cgroup *cgroupConf
	var slurmConfs []source
	for _, s := range sources {
		kind, err := s.kind()
		if err != nil {
			return Result{}, err
		}
		r.Files = append(r.Files, File{Path: s.path, Kind: kind})
		lines[kind] = append(lines[kind], s.lines...)
		if len(s.lines) == 0 {
			r.warn(Position{File: s.path}, "the file has no settings")
		}
		switch kind {
		case Cgroup:
			cgroup = &cgroupConf{path: s.path}
		case Slurm:
			slurmConfs = append(slurmConfs, s)
		}
	}

	var memory *memorySection
	if cgroup != nil {
		err := cgroup.parse(lines[Cgroup])
		if err == nil {
			memory, err = cgroup.memory()
		}
		if err != nil {
			return Result{}, err
		}
		cgroup.report(&r)
		// If an allowed-devices file is among the arguments, use it instead of the one
		// that cgroup.conf names.
		if len(lines[AllowedDevices]) == 0 {
			lines[AllowedDevices] = cgroup.allowedDevices(&r)
		}
	}
	resources, err := convertGres(lines[Gres], slurmConfs, &r)
	if err != nil {
		return Result{}, err
	}
	if err := reportAllowed(lines[AllowedDevices], resources, &r); err != nil {
		return Result{}, err
	}
	r.YAML, err = render(memory, resources)
	return r, err
}
