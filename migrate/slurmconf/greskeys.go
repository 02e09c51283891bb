package slurmconf

import "strings"

// A gresField identifies a key of gres.conf. Some fields have two spellings.
type gresField int

const (
	fieldNodeName gresField = iota
	fieldAutoDetect
	fieldName
	fieldType
	fieldFile
	fieldMultipleFiles
	fieldCount
	fieldCores
	fieldLinks
	fieldFlags
)

var gresKeys = map[string]gresField{
	"nodename":      fieldNodeName,
	"autodetect":    fieldAutoDetect,
	"name":          fieldName,
	"type":          fieldType,
	"file":          fieldFile,
	"files":         fieldFile,
	"multiplefiles": fieldMultipleFiles,
	"count":         fieldCount,
	"cores":         fieldCores,
	"cpus":          fieldCores,
	"link":          fieldLinks,
	"links":         fieldLinks,
	"flags":         fieldFlags,
}

const flagCountOnly = "countonly"

var (
	asEnv   = judgement{CarriedOver, "As env, which chooses the variables that name a step's GPUs."}
	asUUIDs = judgement{CarriedOver, "As uuids."}
	sharing = judgement{WithoutEffect, "stepmgr has no switch for which devices may be shared: it offers the shares that gres lists."}
)

var gresFlags = map[string]judgement{
	flagCountOnly:    {WithoutEffect, "stepmgr needs no flag to count a resource that has no file."},
	"explicit":       {WithoutEffect, "stepmgr gives a resource only to a job that asks for it."},
	"one_sharing":    sharing,
	"all_sharing":    sharing,
	"nvidia_gpu_env": asEnv,
	"amd_gpu_env":    asEnv,
	"intel_gpu_env":  asEnv,
	"opencl_env":     asEnv,
	flagNoVariables:  asEnv,
	flagUUIDs:        asUUIDs,
}

func splitFlags(value string) []string {
	return strings.FieldsFunc(strings.ToLower(value), func(r rune) bool { return r == ',' })
}

var checkAutoDetect = oneOf("nvml", "nvidia", "rsmi", "oneapi", "nrt", "full", "off")

func detects(autoDetect setting) bool {
	return autoDetect.value != "" && !strings.EqualFold(autoDetect.value, "off")
}
