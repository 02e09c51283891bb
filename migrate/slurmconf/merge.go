package slurmconf

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A grant says how much of a gres.conf line the node actually gets, according to its Gres
// in slurm.conf.
type grant struct {
	// count is 0 for a line that Slurm ignores.
	count uint64
	// rank is the line's place in Slurm's order.
	rank int
}

// cut reduces a resource to the granted number of files. Slurm keeps the first ones.
func (g *grant) cut(r resource) resource {
	if g == nil {
		return r
	} else if r.rank = g.rank; g.count < r.units() && !r.oneUnit {
		r.files = r.files[:g.count]
	}
	return r
}

// An offer is a line of gres.conf that names a resource.
type offer struct {
	record
	resource resource
	amount   uint64
}

// A merger fills the quotas of slurm.conf from the lines of gres.conf, as slurmd does.
type merger struct {
	result *Result
	gres   setting
	// autoDetect is the node's AutoDetect setting. hasGresConf is true if any input file
	// has gres.conf lines.
	autoDetect  setting
	hasGresConf bool
	offers      []offer
	// added are the records that were made up for resources that only slurm.conf mentions.
	added []record
	ranks int
}

// merge sets the grant of each record that has a Name.
func (m *merger) merge(records []record, quotas []quota) error {
	for i := range records {
		if rec := &records[i]; rec.has(fieldName) {
			r, err := rec.resource()
			if err != nil {
				return err
			}
			rec.grant = &grant{}
			m.offers = append(m.offers, offer{*rec, r, rec.amount(r)})
		}
	}
	// Slurm reads all lines without NodeName before those with one.
	slices.SortStableFunc(m.offers, func(a, b offer) int { return cmp.Compare(a.pass(), b.pass()) })
	for _, q := range quotas {
		if err := m.fill(q); err != nil {
			return err
		}
	}
	for _, o := range m.offers {
		m.warnIfCut(o)
	}
	return nil
}

func (rec record) pass() int {
	if rec.has(fieldNodeName) {
		return 1
	}
	return 0
}

func (m *merger) fill(q quota) error {
	if q.noConsume {
		m.result.warn(m.gres.Position, q.label()+" has no_consume, but stepmgr counts what each job holds; remove its entry if jobs must not use it up")
	}
	offers := slices.DeleteFunc(slices.Clone(m.offers), func(o offer) bool { return o.grant.count > 0 || !q.covers(o.resource) })
	left := q.count - m.completeShares(q, offers)
	for _, o := range offers {
		if m.ranks++; o.grant.count == 0 {
			o.grant.count = min(o.amount, left)
			left -= o.grant.count
		}
		o.grant.rank = m.ranks
	}
	if left == 0 {
		return nil
	}
	shared := resource{name: q.name}.isShared()
	fileless := slices.IndexFunc(offers, func(o offer) bool { return len(o.resource.files) == 0 })
	switch {
	case fileless >= 0 && !shared:
		o := offers[fileless]
		if o.grant.count += left; o.has(fieldCount) {
			m.result.warn(o.Position, fmt.Sprintf("the Gres at %s has %d of %s and gres.conf only %d, so the count is slurm.conf's; make the two agree", m.gres.Position, q.count, q.label(), q.count-left))
		}
	case q.name == gpu && detects(m.autoDetect), q.name != gpu && len(offers) == 0:
		m.add(q, left)
	case !m.hasGresConf:
		m.result.warn(m.gres.Position, q.label()+" is left out, since only gres.conf knows its devices; give that file too")
	default:
		return m.gres.refuse(fmt.Errorf("it gives the node %d of %s, but %s; Slurm cannot use such a node, so correct one of the two files", q.count, q.label(), m.describeLack(q, q.count-left)))
	}
	return nil
}

// completeShares applies to mps and shard. It divides the part of the quota that no Count
// accounts for among the lines without a Count, and returns the size of that part.
func (m *merger) completeShares(q quota, offers []offer) (spread uint64) {
	rest, devices := q.count, uint64(0)
	for _, o := range offers {
		if o.has(fieldCount) {
			rest -= min(rest, o.amount)
		} else {
			devices += o.amount
		}
	}
	if !(resource{name: q.name}).isShared() || devices == 0 || rest <= devices {
		return 0
	}
	remainder := rest % devices
	for _, o := range offers {
		if !o.has(fieldCount) {
			o.grant.count, remainder = rest/devices*o.amount+remainder, 0
			m.result.warn(o.Position, fmt.Sprintf("the line has no Count, so it has %d from the Gres at %s; add Count=%[1]d, since slurmd does not start with fewer shares here than in slurm.conf", o.grant.count, m.gres.Position))
		}
	}
	return rest
}

// add makes up the line that gres.conf lacks for a quota.
func (m *merger) add(q quota, count uint64) {
	m.ranks++
	at := m.gres.Position
	settings := []setting{{at, "Name", q.name}, {at, "Count", strconv.FormatUint(count, 10)}}
	if q.kind != "" {
		settings = append(settings, setting{at, "Type", q.kind})
	}
	if detects(m.autoDetect) {
		settings = append(settings, m.autoDetect)
	}
	rec := newRecord(at, settings)
	rec.grant = &grant{count, m.ranks}
	m.added = append(m.added, rec)
}

// describeLack lists the lines of gres.conf that have the quota's name, so that the user
// can spot a missing or misspelt Type.
func (m *merger) describeLack(q quota, found uint64) string {
	const shown = 4
	var lines []string
	for _, o := range m.offers {
		if strings.EqualFold(o.resource.name, q.name) && len(lines) < shown {
			lines = append(lines, fmt.Sprintf("%s has %d of %s", o.Position, o.amount, o.resource.label()))
		}
	}
	if len(lines) == 0 {
		return "gres.conf has no such line for this node"
	}
	return fmt.Sprintf("gres.conf has %d (%s)", found, strings.Join(lines, ", "))
}

func (m *merger) warnIfCut(o offer) {
	if o.grant.count >= o.amount {
		return
	}
	message := fmt.Sprintf("the node's Gres at %s takes %d of this line's %d of %s, so the rest is left out, as in Slurm", m.gres.Position, o.grant.count, o.amount, o.resource.label())
	if o.grant.count == 0 {
		message = fmt.Sprintf("the node's Gres at %s leaves no room for this line's %s, so it is left out, as in Slurm", m.gres.Position, o.resource.label())
	}
	if len(o.resource.files) > 0 && !o.resource.isShared() && !detects(m.autoDetect) {
		message += ", and every job can open those devices"
	}
	m.result.warn(o.Position, message+"; if that is not meant, correct Gres")
}
