// Package points calls one of the hook's functions, and turns how it ends into the point's answer.
package points

import (
	"fmt"
	"math"
	"os"
	"strings"
	"unsafe"

	types "go.bytecodealliance.org/pkg/wit/types"

	"piton"
	"piton/internal/places"
	rawTypes "piton/internal/wit/piton_hook_types"
)

// Answer is what the bindings take from a point.
type Answer = types.Result[types.Unit, rawTypes.Error]

// Run gives point the SDK's type for raw, which holds nothing but that pointer.
func Run[Subject any, Raw interface{ Drop() }](module string, point func(*Subject) error, raw Raw) (answer Answer) {
	places.Module = module
	defer raw.Drop()
	defer func() {
		if problem := recover(); problem != nil {
			answer = answerFor(fmt.Errorf("panic: %v (%s)", problem, places.Caller()))
		}
	}()
	return answerFor(point((*Subject)(unsafe.Pointer(&raw))))
}

func answerFor(err error) Answer {
	if err == nil {
		return types.Ok[types.Unit, rawTypes.Error](types.Unit{})
	}
	// What is not UTF-8 would trap, and lose the message.
	message, found := strings.ToValidUTF8(err.Error(), "\uFFFD"), piton.Inspect(err)
	if found.Place != "" {
		fmt.Fprintln(os.Stderr, "at", found.Place)
	}
	switch found.Kind {
	case piton.KindRecoverable:
		return types.Err[types.Unit](rawTypes.MakeErrorRecoverable(message))
	case piton.KindRetry:
		delay := uint32(min(max(found.Delay.Milliseconds(), 0), math.MaxUint32))
		return types.Err[types.Unit](rawTypes.MakeErrorRetry(rawTypes.Retry{Reason: message, DelayMs: delay}))
	}
	return types.Err[types.Unit](rawTypes.MakeErrorFailed(message))
}
