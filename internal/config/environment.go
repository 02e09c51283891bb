package config

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/viper"
)

// EnvironmentPrefix begins the names of the variables that override keys. It is not
// STEPMGR_, because tasks and hooks are given variables with that prefix, and they may
// start a manager themselves.
const EnvironmentPrefix = "STEPMGRD_"

// listKeys are the keys whose value is a list. A variable must give such a value in YAML.
var listKeys = []string{"gres", "hooks.finished", "hooks.recovered", "hooks.stuck", "users"}

// variableFor turns defaults.grace into STEPMGRD_DEFAULTS_GRACE.
func variableFor(key string) string {
	return EnvironmentPrefix + strings.ToUpper(strings.ReplaceAll(key, ".", "_"))
}

func (m *merger) addEnvironment() error {
	environment := viper.New()
	environment.AllowEmptyEnv(true) // An empty value turns metrics off, or lifts a ceiling on gres.
	var variables []string
	for _, key := range Keys() {
		variable := variableFor(key)
		variables = append(variables, variable)
		environment.MustBindEnv(key, variable)
		if !environment.IsSet(key) {
			continue
		}
		values, err := variableValues(key, environment.GetString(key))
		if err != nil {
			return &SourceError{variable, err}
		} else if err := m.add(variable, values); err != nil {
			return err
		}
	}
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, EnvironmentPrefix) && !slices.Contains(variables, name) {
			return &SourceError{name, fmt.Errorf("this variable names no key; unset it, or spell the key in capitals with _ for its dot, as in %s", variableFor("defaults.grace"))}
		}
	}
	return nil
}

func variableValues(key, text string) (map[string]any, error) {
	if !slices.Contains(listKeys, key) {
		return map[string]any{key: text}, nil
	}
	values, err := decode([]byte(key + ": " + text))
	if _, isList := values[key].([]any); err != nil || !isList || len(values) > 1 {
		return nil, errors.New("this takes a YAML list in brackets, such as [/usr/local/sbin/drain, --now] or [{name: alice}], or [] for none")
	}
	return values, nil
}
