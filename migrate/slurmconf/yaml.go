package slurmconf

import (
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	header = "# Made from Slurm's configuration by \"stepmgr migrate import\".\n"
	// maxFilesOnALine keeps the list of a large node readable.
	maxFilesOnALine = 4
)

func render(memory *memorySection, resources []resource) (string, error) {
	root := newMapping()
	if memory != nil {
		root.add("memory", memory.node())
	}
	if len(resources) > 0 {
		list := &yaml.Node{Kind: yaml.SequenceNode}
		for _, resource := range resources {
			list.Content = append(list.Content, resource.node())
		}
		root.add("gres", list)
	}
	if len(root.Content) == 0 {
		return header, nil // "{}" could not be appended to another file.
	}
	var document strings.Builder
	encoder := yaml.NewEncoder(&document)
	encoder.SetIndent(2)
	if err := encoder.Encode(root.Node); err != nil {
		return "", fmt.Errorf("write the configuration: %w", err)
	}
	err := encoder.Close()
	return header + document.String(), err
}

// node leaves out the settings that Slurm ignores, because stepmgr would apply them.
func (m memorySection) node() *yaml.Node {
	section := newMapping()
	if !m.constrainRAM && !m.constrainSwap {
		section.add("constrain_swap", bare("false"))
		return section.Node
	}
	section.add("constrain_ram", bare(strconv.FormatBool(m.constrainRAM)))
	section.add("constrain_swap", bare(strconv.FormatBool(m.constrainSwap)))
	if m.constrainRAM {
		section.add("ram_percent", percentNode(m.ramPercent))
	}
	if m.constrainSwap {
		section.add("swap_percent", percentNode(m.swapPercent))
	}
	section.add("min_ram", bare(fmt.Sprintf("%dM", m.minRAMMebibytes)))
	section.add("max_ram_percent", percentNode(m.maxRAMPercent)).HeadComment =
		"Slurm's caps are shares of RealMemory in slurm.conf. If that is not the\nphysical RAM, add it here, as in \"node_memory: 192000M\"."
	if m.constrainSwap {
		section.add("max_swap_percent", percentNode(m.maxSwapPercent))
	}
	return section.Node
}

func (r resource) node() *yaml.Node {
	entry := newMapping()
	entry.add("name", stringNode(r.name))
	if r.kind != "" {
		entry.add("type", stringNode(r.kind))
	}
	files := &yaml.Node{Kind: yaml.SequenceNode}
	for _, file := range r.files {
		files.Content = append(files.Content, stringNode(file))
	}
	if len(r.files) <= maxFilesOnALine {
		files.Style = yaml.FlowStyle
	}
	if r.oneUnit {
		entry.add("multiple_files", files)
	} else if len(r.files) > 0 {
		entry.add("files", files)
	}
	if r.detect {
		entry.add("detect", bare("true"))
	}
	if r.match != "" {
		entry.add("match", stringNode(r.match))
	}
	if r.count > 0 {
		entry.add("count", bare(strconv.FormatUint(r.count, 10)))
	}
	if r.env != nil {
		env := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
		for _, runtime := range r.env {
			env.Content = append(env.Content, bare(runtime))
		}
		entry.add("env", env)
	}
	if r.uuids {
		entry.add("uuids", bare("true"))
	}
	return entry.Node
}

type mapping struct{ *yaml.Node }

func newMapping() mapping { return mapping{&yaml.Node{Kind: yaml.MappingNode}} }

// add adds a key and its value. It returns the key's node, to which a comment can be attached.
func (m mapping) add(key string, value *yaml.Node) *yaml.Node {
	name := bare(key)
	m.Content = append(m.Content, name, value)
	return name
}

func bare(value string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: value} }

// stringNode makes a node for text from the input files. The tag keeps the text from being
// read as null or as a number.
func stringNode(value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
}

func percentNode(percent float32) *yaml.Node {
	return bare(strconv.FormatFloat(float64(percent), 'f', -1, 32))
}
