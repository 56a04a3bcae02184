package piton

import "encoding/json"

// OwnKey is the key under which this hook keeps name, whatever label the operator gave its block.
func OwnKey(name string) string {
	return Call.Name() + "/" + name
}

// GetJSON reads a hook resource, and says whether it exists. Another hook's takes a `resources` grant.
func GetJSON(scope Scope, key string, into any) (bool, error) {
	snapshot, err := HookResources.ReadAt(scope)
	if err != nil {
		return false, err
	}
	defer snapshot.Close()
	entry, err := snapshot.Get(key)
	if entry == nil {
		return false, err
	}
	if err := json.Unmarshal(entry.Value, into); err != nil {
		return true, Failed("the resource %q is malformed: %w", key, err)
	}
	return true, nil
}

// PutJSON writes one of this hook's resources, durably. A nil value deletes it.
func PutJSON(scope Scope, key string, value any) (err error) {
	change := Change{Key: key}
	if value != nil {
		if change.Value, err = json.Marshal(value); err != nil {
			return err
		}
	}
	_, err = HookResources.CommitAt(scope, nil, []Change{change})
	return err
}

// SetHealth says in status that the task or the allocation is healthy, or else why not.
func SetHealth(scope Scope, problem error) error {
	health := map[string]any{"healthy": problem == nil, "reason": nil}
	if problem != nil {
		health["reason"] = problem.Error()
	}
	return PutJSON(scope, OwnKey("health"), health)
}
