// Package hook looks each job up in a service catalog. Other hooks find what the catalog says in the
// resource `<hook>/entry`, and a job that it does not list does not run.
package hook

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	"piton"
)

type settings struct {
	URL string `json:"url"`
}

type entry struct {
	Team    string `json:"team"`
	Dataset string `json:"dataset,omitempty"`
}

// Prerun is called before any of the allocation's tasks starts.
func Prerun(allocation *piton.Allocation) error {
	var config settings
	if err := piton.Config(&config); err != nil {
		return err
	}
	job := allocation.Job().ID()
	response, err := http.Get(config.URL + "/" + url.PathEscape(job))
	if err != nil {
		return err
	}
	defer response.Body.Close()

	switch response.StatusCode {
	case http.StatusOK:
	case http.StatusNotFound:
		return piton.Failed("the catalog does not list the job %q; add it there", job)
	default:
		return piton.Recoverable("the catalog answered %s", response.Status)
	}
	var found entry
	if err := json.NewDecoder(response.Body).Decode(&found); err != nil {
		return fmt.Errorf("the catalog's entry: %w", err)
	}
	return piton.PutJSON(piton.ScopeAllocation, piton.OwnKey("entry"), found)
}
