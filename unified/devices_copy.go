package unified

import "golang.org/x/sys/unix"

// HasDeviceFilter reports whether a device filter is attached to the group itself.
func (g *Group) HasDeviceFilter() (bool, error) {
	filters, err := g.openFilters()
	closeFilters(filters)
	return len(filters) > 0, err
}

// CopyDeviceFilters attaches the filters of another group to this one. They then also
// apply beneath it, whatever filters are attached there.
func (g *Group) CopyDeviceFilters(from *Group) error {
	filters, err := from.openFilters()
	defer closeFilters(filters)
	if err != nil {
		return err
	}
	group, err := g.openForFilters()
	if err != nil {
		return err
	}
	defer unix.Close(group)
	for _, f := range filters {
		if err := attach(group, f.program); err != nil {
			return g.filterError("copy a device filter to", err)
		}
	}
	return nil
}

// openFilters opens the group's own device filters. The caller must close them even after an
// error.
func (g *Group) openFilters() ([]filter, error) {
	group, err := g.openForFilters()
	if err != nil {
		return nil, err
	}
	defer unix.Close(group)
	filters, err := attachedFilters(group)
	if err != nil {
		err = g.filterError("list the device filters of", err)
	}
	return filters, err
}
