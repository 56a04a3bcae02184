// Package hook is the whole life of an allocation's CSI volumes: claim, attach, stage, publish, and
// the reverse. It does what the hook `csi` does, and can take its place.
//
// Any call may be cut short and repeated, so each step is chosen from the agent's records of what is
// present, and nothing is remembered here.
package hook

import (
	"fmt"
	"slices"

	"piton"
)

// The resource that tells other hooks which volumes are published, by label.
const mountsName = "mounts"

type mount struct {
	Volume      string `json:"volume"`
	ReadOnly    bool   `json:"read_only"`
	BlockDevice bool   `json:"block_device"`
}

// Validate refuses any config, since there are no settings.
func Validate(*piton.Validation) error {
	return piton.Config(&struct{}{})
}

// Prerun claims and mounts the group's CSI volumes.
func Prerun(allocation *piton.Allocation) error {
	var labels []string
	mounts := map[string]mount{}
	for _, request := range allocation.Group().Volumes() {
		if request.Kind() == "csi" {
			labels = append(labels, request.Label())
			mounts[request.Label()] = mount{request.Source(), request.ReadOnly(), request.BlockDevice()}
		}
	}
	// Every claim comes first, so that nothing is mounted for an allocation that must wait.
	passes := []step{claim, setUp}
	switch len(labels) {
	case 0:
		return nil
	case 1:
		// A lone volume is locked only once.
		passes = []step{inOrder(passes...)}
	}
	for _, pass := range passes {
		for _, label := range labels {
			if err := withLock(label, pass); err != nil {
				return fmt.Errorf("volume %q: %w", label, inSetup(err))
			}
		}
	}
	return piton.PutJSON(piton.ScopeAllocation, piton.OwnKey(mountsName), mounts)
}

// Postrun releases every claim. One stuck volume does not hold the others back.
func Postrun(*piton.Allocation) error {
	labels, err := piton.CSI.Claimed()
	if err != nil {
		return inRelease(err)
	}
	var stuck []error
	for _, label := range slices.Backward(labels) {
		if err := withLock(label, release); err != nil {
			stuck = append(stuck, fmt.Errorf("volume %q: %w", label, inRelease(err)))
		}
	}
	if len(stuck) > 0 {
		return together(stuck)
	}
	key := piton.OwnKey(mountsName)
	if exists, err := piton.GetJSON(piton.ScopeAllocation, key, new(any)); !exists {
		return err
	}
	return piton.PutJSON(piton.ScopeAllocation, key, nil)
}

type step func(label string, volume *piton.Volume) error

func withLock(label string, work step) error {
	volume, err := piton.CSI.Lock(label)
	if err != nil {
		return err
	}
	defer volume.Close()
	return work(label, volume)
}

func inOrder(steps ...step) step {
	return func(label string, volume *piton.Volume) error {
		for _, next := range steps {
			if err := next(label, volume); err != nil {
				return err
			}
		}
		return nil
	}
}

func claim(_ string, volume *piton.Volume) error {
	return volume.Claim()
}

func setUp(label string, volume *piton.Volume) error {
	always := func() (bool, error) { return true, nil }
	for _, effect := range []struct {
		presence func() piton.Presence
		isNeeded func() (bool, error)
		make     func() error
	}{
		{volume.Attachment, volume.NeedsAttach, volume.Attach},
		{volume.Staging, volume.NeedsStage, volume.Stage},
		{volume.Publication, always, volume.Publish},
	} {
		if effect.presence() == piton.PresencePresent {
			continue
		}
		isNeeded, err := effect.isNeeded()
		if isNeeded {
			err = effect.make()
		}
		if err != nil {
			return err
		}
	}
	// The volume works at its old size, and the expansion stays owed until the next mount.
	if volume.OwesExpansion() {
		if err := volume.Expand(); err != nil {
			piton.Call.Event(fmt.Sprintf("volume %q keeps its old size for now: %v", label, err))
		}
	}
	return nil
}

// It runs from the top even when it resumes: since the saved step, the other users may have left,
// and the staging and the attachment become this claim's to undo.
func release(_ string, volume *piton.Volume) error {
	isLast := volume.OtherUsers() == 0
	if err := volume.Advance(piton.ClaimStepUnpublishing); err != nil {
		return err
	}
	if err := undo(true, volume.Publication(), volume.Unpublish); err != nil {
		return err
	}
	if err := undo(isLast, volume.Staging(), volume.Unstage); err != nil {
		return err
	}
	if err := volume.Advance(piton.ClaimStepNodeDetached); err != nil {
		return err
	}
	if err := undo(isLast, volume.Attachment(), volume.Detach); err != nil {
		return err
	}
	if err := volume.Advance(piton.ClaimStepControllerDetached); err != nil {
		return err
	}
	return volume.Free()
}

func undo(isOurs bool, effect piton.Presence, call func() error) error {
	if !isOurs || effect == piton.PresenceAbsent {
		return nil
	}
	return call()
}
