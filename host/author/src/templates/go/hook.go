// Package hook tells each task which region it runs in.
package hook

import "piton"

// Prestart is called before each start of a task.
func Prestart(task *piton.Task) error {
	var config struct {
		Region string `json:"region"`
	}
	if err := piton.Config(&config); err != nil {
		return err
	}
	return piton.TaskEnv.Set("REGION", config.Region)
}
