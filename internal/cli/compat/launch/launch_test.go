package launch

import (
	"slices"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/request"
)

func TestAScriptTravelsWholeAndStaysOffTheCommandLine(t *testing.T) {
	script := "#!/bin/sh\n" + strings.Repeat("secret \xff\n", request.MaxScriptBytes/10)
	env := request.Environment{"A=1"}
	AddScript(script, &env)
	argv, err := Plan{Output: api.Text("caf\xe9")}.Command(ScriptFlag, []string{"job"}, &env)
	const kernelLimit = 128 << 10
	if err != nil || !slices.Equal(argv[1:], []string{ScriptFlag, "job"}) || slices.ContainsFunc(env, func(entry string) bool { return len(entry) >= kernelLimit }) {
		t.Fatalf("the command is %v, %v, or a variable is too long", argv, err)
	}
	plan, have, rest, err := unpack(env)
	if err != nil || have != script || string(plan.Output) != "caf\xe9" || !slices.Equal(rest, request.Environment{"A=1"}) {
		t.Errorf("have %+v, %d of %d bytes, %.80q, %v", plan, len(have), len(script), rest, err)
	}
}

func TestAJobThatIsPendingThroughAnUpgradeStillStarts(t *testing.T) {
	plan, script, _, err := unpack(request.Environment{
		`_STEPMGR_LAUNCH_PLAN={"input":"aQ==","output":"JXgtJWo=","error":"JXU=","append":true,"name":"bg==","user":"alice"}`,
		"_STEPMGR_LAUNCH_SCRIPT_1=/bin/sh", "_STEPMGR_LAUNCH_SCRIPT_0=#!",
	})
	input, output, errors := plan.Paths(forms.ID{Number: 42, Index: forms.NoIndex}, forms.BatchStep, 0)
	if have := strings.Join([]string{ScriptFlag, script, input, output, errors}, " "); err != nil || !plan.Append || have != "--sbatch-script #!/bin/sh i n-42 alice" {
		t.Errorf("have %q, %v", have, err)
	}
}
