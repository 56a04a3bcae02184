package hook

// What to do about a step that was not made: give up, or wait and try again.

import (
	"strings"
	"time"

	"piton"
)

const (
	firstBackoff = 100 * time.Millisecond
	maxBackoff   = 4 * time.Second
)

// What must change before the same call can succeed, by gRPC status code.
var fixes = map[uint32]string{
	3:  "correct the volume's parameters, context or mount options",
	6:  "ask for the modes and mount options that the volume is already used with",
	7:  "give the volume's credentials the rights that this call needs",
	11: "give the volume a capacity that the plugin supports",
	12: "use a plugin, or a version of it, that implements this call",
	16: "correct the volume's secrets",
}

// What an operator can do to end the wait.
var hints = map[uint32]string{
	5: "check that the volume and this node exist at the storage provider",
	8: "detach another volume from this node, or raise its limit",
	9: "check that it supports these modes and is not in use elsewhere",
}

// A setup fails if the request itself must change, and otherwise waits.
func inSetup(err error) error {
	code := piton.Inspect(err).PluginCode
	switch {
	case code == 0:
		return err
	case fixes[code] != "":
		return piton.Failed("%v; %s", err, fixes[code])
	case hints[code] != "":
		return piton.Retry(backoff(), "%v; %s", err, hints[code])
	}
	return piton.Retry(backoff(), "%v", err)
}

// A release never gives up, since that would leak the volume.
func inRelease(err error) error {
	if piton.Inspect(err).Kind == piton.KindRetry {
		return err
	}
	return piton.Retry(backoff(), "%v", err)
}

// One answer for all the volumes that are stuck: every reason, and the shortest delay.
func together(stuck []error) error {
	var reasons []string
	delay := maxBackoff
	for _, err := range stuck {
		reasons = append(reasons, err.Error())
		delay = min(delay, piton.Inspect(err).Delay)
	}
	return piton.Retry(delay, "%s", strings.Join(reasons, "; "))
}

func backoff() time.Duration {
	return min(firstBackoff<<min(piton.Call.Attempt(), 10), maxBackoff)
}
