// Package hook uses each shape of value that the WIT has.
package hook

import (
	"encoding/json"
	"time"

	"piton"
)

// Prestart does what its config says.
func Prestart(task *piton.Task) error {
	var config struct {
		Act string `json:"act"`
	}
	if err := piton.Config(&config); err != nil {
		return err
	}
	switch config.Act {
	case "tour":
		return piton.PutJSON(piton.ScopeAllocation, piton.OwnKey("seen"), tour(task))
	case "fetch":
		_, err := piton.HTTP.Send("GET", "https://service.example/", nil, nil, time.Second)
		return err
	case "retry":
		return piton.Retry(time.Second, "not yet")
	case "fail":
		return piton.Failed("on purpose") // fails
	}
	panic(config.Act) // crashes
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func tour(task *piton.Task) map[string]any {
	wasUnset := piton.Call.State() == nil
	check(piton.Call.SetState([]byte("kept")))
	swap := func(version *uint64, value []byte) bool {
		expected := []piton.Expectation{{Key: "tour/a", Version: version}}
		return must(piton.HookResources.CompareAndSwap(expected, []piton.Change{{Key: "tour/a", Value: value}}))
	}
	swaps := []bool{swap(nil, []byte("1")), swap(nil, []byte("1"))}
	swaps = append(swaps, swap(&must(must(piton.HookResources.Read()).Get("tour/a")).Version, nil))
	command := must(piton.TaskExec.Run([]string{"a", "b"}, time.Second))
	program := must(piton.Programs.Run("tool", map[string]string{"key": "value"}, []byte("in")))
	user := must(piton.Storage.Users("data"))[0]
	uid, gid, err := piton.Ownership.TaskUser()
	check(err)
	first := must(piton.CSI.Lock("data"))
	check(first.Claim())
	code := piton.Inspect(first.Stage()).PluginCode
	first.Close()
	volume := must(piton.CSI.Lock("data"))
	step, hasStep := volume.Step()
	check(piton.Networks.Delete("none"))
	must(piton.Patches.Launch(piton.OperationPrepend, []string{"argv"}, []string{"/bin/env"}))
	headers := map[string]string{"X-Ask": "please"}
	response := must(piton.HTTP.Send("POST", "https://service.example/", headers, []byte(`{"n":1}`), time.Second))
	var body struct{ Word string }
	check(json.Unmarshal(must(response.Bytes()), &body))
	follows := task.Spec().VolumeMounts()[0].Propagation() == piton.PropagationHostToTask
	_, isRunning := task.UptimeMs()
	return map[string]any{
		"task":     []any{task.Name(), task.Env()["NOMAD_TASK_NAME"], task.LastExit().Code(), follows, isRunning},
		"job":      must(piton.Documents.Job()).ID,
		"state":    []any{wasUnset, string(piton.Call.State())},
		"swaps":    swaps,
		"outputs":  []any{command.Code(), string(command.Stdout()), string(program.Stderr)},
		"user":     []any{user.Allocation, user.ReadOnly, uid, gid},
		"csi":      []any{code, hasStep && step == piton.ClaimStepTaken, volume.Staging() == piton.PresenceUncertain},
		"resolver": must(piton.Networks.Resolver(piton.DNS{Servers: []string{"127.0.0.1"}}, false)),
		"http":     []any{response.Status(), response.Headers()["x-reply"], body.Word},
	}
}
