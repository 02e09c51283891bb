package plan

import (
	"regexp"
	"strings"
)

// backupSuffix is chosen so that a backup in a directory of drop-ins is not read as a drop-in.
const backupSuffix = ".before-v2"

// quote makes text one word for a shell.
func quote(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// literal escapes text for use as a pattern in a sed command that is delimited by "%".
func literal(text string) string { return strings.ReplaceAll(regexp.QuoteMeta(text), "%", `\%`) }

// edit returns the command that applies sed scripts to a file and keeps a copy.
func edit(file string, scripts ...string) string {
	command := "sed -E --follow-symlinks -i" + backupSuffix
	for _, script := range scripts {
		command += " -e " + quote(script)
	}
	return command + " " + quote(file)
}
