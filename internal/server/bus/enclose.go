package bus

import "github.com/stepmgr/stepmgr/api"

func encloseOptions(spec *api.Enclosure) options {
	return limitOptions(&spec.Limits, &spec.BestEffort).and(options{
		"Key":        into(&spec.Key),
		"Supervisor": typed(func(pid uint32) { spec.Supervisor = int(pid) }),
	})
}

func enclose(c *call) ([]any, error) {
	spec := api.Enclosure{Job: api.Target{ID: c.args[0].(string)}, Name: c.args[1].(string)}
	for _, pid := range c.args[2].([]uint32) {
		spec.PIDs = append(spec.PIDs, int(pid))
	}
	if err := encloseOptions(&spec).read(c); err != nil {
		return nil, err
	}
	result, err := c.manager.Enclose(c.caller, spec)
	return []any{result.Record.ID, pathOf(result.Record.ID)}, err
}

func end(c *call) ([]any, error) {
	var settings cancelSettings
	if err := cancelOptions(&settings).read(c); err != nil {
		return nil, err
	}
	target, err := c.manager.End(c.ctx, c.caller, c.target(), c.args[0].([]uint32), settings.grace())
	if err == nil && !settings.noBlock {
		_, err = c.manager.Wait(c.ctx, c.caller, target, nil)
	}
	return nil, err
}
