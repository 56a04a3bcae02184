// Package places finds the hook's own code on the stack.
package places

import (
	"fmt"
	"runtime"
	"strings"
)

// Module is the path of the hook's module, which its files' names start with.
var Module string

// Caller is the innermost file and line of the hook's module, if there is one.
func Caller() string {
	counters := make([]uintptr, 64)
	frames := runtime.CallersFrames(counters[:runtime.Callers(2, counters)])
	for {
		frame, more := frames.Next()
		if file, isOwn := strings.CutPrefix(frame.File, Module+"/"); isOwn {
			return fmt.Sprintf("%s:%d", file, frame.Line)
		} else if !more {
			return ""
		}
	}
}
