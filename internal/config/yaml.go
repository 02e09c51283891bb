package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"
)

// strictYAML is a decoder for viper that keeps each value as the text that was written,
// under its dotted key. viper's own decoder reads 010 as 8, and silently drops a second
// document, an empty section, and one of two spellings of a key.
type strictYAML struct{}

func (s strictYAML) Decoder(string) (viper.Decoder, error) { return s, nil }

func (strictYAML) Decode(text []byte, values map[string]any) error {
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		root := document.Content[0]
		if root.Kind != yaml.MappingNode && root.Tag != "!!null" {
			return fmt.Errorf("line %d has no key", root.Line)
		}
		if err := flatten("", root, values); err != nil {
			return err
		}
	}
}

func flatten(prefix string, mapping *yaml.Node, values map[string]any) error {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		name, node := mapping.Content[i], mapping.Content[i+1]
		key := prefix + strings.ToLower(name.Value)
		if node.Kind == yaml.MappingNode && len(node.Content) > 0 {
			if err := flatten(key+".", node, values); err != nil {
				return err
			}
			continue
		}
		if _, twice := values[key]; twice {
			return fmt.Errorf("line %d: %s is already defined", name.Line, key)
		}
		var err error
		if values[key], err = nodeValue(node); err != nil {
			return err
		}
	}
	return nil
}

// nodeValue converts a YAML node to nil, a string, a map by dotted key, or a list of those.
func nodeValue(node *yaml.Node) (any, error) {
	switch {
	case node.Kind == yaml.AliasNode && node.Alias.Kind == yaml.ScalarNode:
		return nodeValue(node.Alias)
	case node.Kind == yaml.SequenceNode:
		items := make([]any, len(node.Content))
		for i, item := range node.Content {
			var err error
			if items[i], err = nodeValue(item); err != nil {
				return nil, err
			}
		}
		return items, nil
	case node.Kind == yaml.MappingNode && len(node.Content) > 0:
		values := map[string]any{}
		return values, flatten("", node, values)
	case node.Kind != yaml.ScalarNode || node.Tag == "!!null":
		return nil, nil
	}
	return node.Value, nil
}
