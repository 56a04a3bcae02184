package piton

import (
	"errors"
	"fmt"
	"time"

	"piton/internal/places"
	rawCsi "piton/internal/wit/piton_hook_csi"
	rawTypes "piton/internal/wit/piton_hook_types"
)

// The agent calls again as soon as the obstacle may be gone, so this timer is only a fallback.
const busyDelay = 2 * time.Second

// Kind is one of the three answers of a point that does not succeed.
type Kind int

const (
	// KindFailed means that trying again cannot help. A refusal is this.
	KindFailed Kind = iota
	// KindRecoverable means that this attempt failed. A task is started again under its restart policy.
	KindRecoverable
	// KindRetry means that nothing failed, but that the hook must wait and be called again.
	KindRetry
)

// Error is what the host's functions return, and what a point can wrap to choose its answer.
type Error struct {
	Kind Kind
	// Delay is the longest wait before a retry.
	Delay time.Duration
	// PluginCode is the gRPC status code of a CSI plugin that was called and failed, or else 0.
	PluginCode uint32
	// Place is the hook's file and line where it arose.
	Place string
	cause error
}

func (e *Error) Error() string { return e.cause.Error() }

func (e *Error) Unwrap() error { return errors.Unwrap(e.cause) }

// Failed formats as [fmt.Errorf] does an error that trying again cannot mend.
func Failed(format string, args ...any) error {
	return &Error{Kind: KindFailed, Place: places.Caller(), cause: fmt.Errorf(format, args...)}
}

// Recoverable is as [Failed], for an attempt that failed where a later one may not.
func Recoverable(format string, args ...any) error {
	return &Error{Kind: KindRecoverable, Place: places.Caller(), cause: fmt.Errorf(format, args...)}
}

// Retry asks to be called again within delay. `piton alloc status` shows the reason.
func Retry(delay time.Duration, format string, args ...any) error {
	return &Error{Kind: KindRetry, Delay: delay, cause: fmt.Errorf(format, args...)}
}

// Inspect gives the outermost [Error] in err. Any other error counts as failed.
func Inspect(err error) *Error {
	found := &Error{cause: err}
	errors.As(err, &found)
	return found
}

func fromError(raw rawTypes.Error) error {
	switch raw.Tag() {
	case rawTypes.ErrorRecoverable:
		return Recoverable("%s", raw.Recoverable())
	case rawTypes.ErrorRetry:
		return Retry(time.Duration(raw.Retry().DelayMs)*time.Millisecond, "%s", raw.Retry().Reason)
	}
	return Failed("%s", raw.Failed())
}

func fromStepError(raw rawCsi.StepError) error {
	switch raw.Tag() {
	case rawCsi.StepErrorBusy:
		return Retry(busyDelay, "%s", raw.Busy())
	case rawCsi.StepErrorPlugin:
		err := Inspect(Recoverable("%s", raw.Plugin().Message))
		err.PluginCode = raw.Plugin().Code
		return err
	}
	return Failed("%s", raw.Refused())
}
