package hold

// InheritOnly narrows the environment of the spec to a part of it. It must come before Release.
func (t *Tasks) InheritOnly(env []string) { t.env = env }
