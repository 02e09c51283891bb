package slurmconf

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/hostlist"
)

// maxAliasedNodes limits how many names are expanded from a line that has NodeHostname.
const maxAliasedNodes = 1 << 16

// A nodeLine is what slurm.conf says about one node.
type nodeLine struct {
	Position
	// gres is the node's own Gres, or that of NodeName=DEFAULT. Its key is empty if there is neither.
	gres setting
}

// An unknownNode explains why the node's Gres cannot be found in slurm.conf.
type unknownNode struct {
	Position
	// problem has the cause and the remedy.
	problem string
}

func (u *unknownNode) Error() string { return fmt.Sprintf("%s: %s", u.Position, u.problem) }

// findNode finds the node's line. It searches each slurm.conf separately, because
// NodeName=DEFAULT applies only within its own file. The error is an *unknownNode if the
// files are valid but do not give the node's Gres.
func findNode(sources []source, node string) (nodeLine, error) {
	var found []nodeLine
	var unknown *unknownNode
	for _, s := range sources {
		lines, doubt, err := s.linesOfNode(node)
		if err != nil {
			return nodeLine{}, err
		} else if unknown == nil {
			unknown = doubt
		}
		found = append(found, lines...)
	}
	if len(found) == 0 && unknown != nil {
		return nodeLine{}, unknown
	} else if len(found) == 0 {
		return nodeLine{}, &unknownNode{Position{File: sources[0].path}, fmt.Sprintf("no NodeName line matches node %q; give import the name that Slurm has for it, with --node", node)}
	}
	for _, other := range found[1:] {
		if other.gres.value != found[0].gres.value {
			return nodeLine{}, other.fault(fmt.Errorf("node %q is also at %s, with another Gres; remove one of the lines, or give only the slurm.conf that is in use", node, found[0].Position))
		}
	}
	return found[0], nil
}

// linesOfNode returns the lines that describe a node. doubt describes the first unreadable
// line or Include, which may hide the node or its Gres.
func (s source) linesOfNode(node string) (found []nodeLine, doubt *unknownNode, err error) {
	var defaults *line
	// unread is an Include that may have changed the default.
	var unread *unknownNode
	for _, l := range s.lines {
		if l.unread != nil {
			unread = &unknownNode{l.Position, fmt.Sprintf("the node's Gres may come from this Include: %v", l.unread)}
			if doubt == nil {
				doubt = unread
			}
		}
		names, isNode := l.valueOf("NodeName")
		if !isNode {
			continue
		}
		hasGres := slices.Contains(l.keys(), "gres")
		if strings.EqualFold(names, "DEFAULT") {
			if hasGres {
				defaults, unread = &l, nil
			}
			continue
		}
		matches, err := hostlist.Contains(names, node)
		if err != nil && doubt == nil {
			doubt = &unknownNode{l.Position, fmt.Sprintf("no line matches node %q, and this one cannot be read: %v", node, err)}
		}
		if !matches {
			continue
		} else if !hasGres && unread != nil {
			return nil, unread, nil
		}
		gres, err := l.lastSetting("gres")
		if err == nil && gres.key == "" && defaults != nil {
			gres, err = defaults.lastSetting("gres")
		}
		if err != nil {
			return nil, nil, err
		}
		found = append(found, nodeLine{l.Position, gres})
	}
	return found, doubt, nil
}

func (l line) lastSetting(name string) (last setting, err error) {
	settings, err := l.settings()
	for _, s := range settings {
		if s.name() == name {
			last = s
		}
	}
	return last, err
}

// nodeOnHost returns the node whose NodeHostname is the host, or else the host's own name.
func (s source) nodeOnHost(host string) string {
	for _, l := range s.lines {
		names, isNode := l.valueOf("NodeName")
		if !isNode {
			continue
		}
		// A line that cannot be read yields no names.
		hostnames, _ := l.lastSetting("nodehostname")
		if matches, _ := hostlist.Contains(hostnames.value, host); matches {
			nodes, _ := hostlist.Expand(names, maxAliasedNodes)
			hosts, _ := hostlist.Expand(hostnames.value, maxAliasedNodes)
			if i := slices.Index(hosts, host); i >= 0 && len(nodes) == len(hosts) {
				return nodes[i]
			}
		}
	}
	return host
}

// at returns the line that gives the node its Gres, or else the node's own line.
func (n nodeLine) at() Position { return cmp.Or(n.gres.Position, n.Position) }
