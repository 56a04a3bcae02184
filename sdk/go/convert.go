package piton

// Values on their way to and from the generated bindings.

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	types "go.bytecodealliance.org/pkg/wit/types"
)

type pair = types.Tuple2[string, string]

func checked[T, E any](result types.Result[T, E], convert func(E) error) (value T, err error) {
	if result.IsErr() {
		return value, convert(result.Err())
	}
	return result.Ok(), nil
}

func each[A, B any](items []A, convert func(A) B) []B {
	converted := make([]B, len(items))
	for at, item := range items {
		converted[at] = convert(item)
	}
	return converted
}

func toPairs(named map[string]string) []pair {
	return each(slices.Sorted(maps.Keys(named)), func(name string) pair { return pair{F0: name, F1: named[name]} })
}

func fromPairs(pairs []pair) map[string]string {
	named := make(map[string]string, len(pairs))
	for _, it := range pairs {
		named[it.F0] = it.F1
	}
	return named
}

func toOption[T any](value *T) types.Option[T] {
	if value == nil {
		return types.None[T]()
	}
	return types.Some(*value)
}

func fromOption[A, B any](option types.Option[A], convert func(A) B) *B {
	if option.IsNone() {
		return nil
	}
	value := convert(option.Some())
	return &value
}

func orZero[T any](value *T) (zero T) {
	if value == nil {
		return zero
	}
	return *value
}

func toBytes(data []byte) types.Option[[]byte] {
	if data == nil {
		return types.None[[]byte]()
	}
	return types.Some(data)
}

// Empty data is not nil, which stands for none.
func fromBytes(option types.Option[[]byte]) []byte {
	if option.IsNone() {
		return nil
	}
	return append([]byte{}, option.Some()...)
}

// Only a mistake in the hook's code, such as passing a function, can make this panic.
func toJSON(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

func fromJSON[T any](text string) (value T) {
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		panic(err)
	}
	return value
}

func milliseconds[T uint32 | uint64](duration time.Duration) T {
	return T(min(uint64(max(duration.Milliseconds(), 0)), uint64(^T(0))))
}
