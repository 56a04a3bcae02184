//! What must hold after every move, and what must hold at the end.

use std::path::Path;

use piton_lifecycle::{AllocPhase, Allocation};
use piton_spec::volume::AccessMode;
use piton_testing::csi_model::{self as model, Kind, Model};
use piton_volumes::Presence;
use serde_json::{Value, json};

use crate::Verdict;
use crate::driver::FakeProcess;
use crate::scenario::{Storage, Use};
use crate::world::World;

macro_rules! require {
    ($holds:expr, $($otherwise:tt)*) => {
        if !$holds {
            return Err(format!($($otherwise)*));
        }
    };
}

impl World {
    pub fn check_safe(&self) -> Verdict {
        let broken: Vec<_> = self.models.iter().flat_map(Model::violations).collect();
        require!(broken.is_empty(), "a duty is broken: {broken:?}");
        for (index, disk) in self.scenario.volumes.iter().enumerate() {
            self.check_records(disk)?;
            self.check_access(index)?;
        }
        let broken = self.driver.violations.lock().clone();
        require!(broken.is_empty(), "{broken:?}");
        for (alloc, uses) in self.placed() {
            let id = alloc.id();
            for process in self.driver.running().iter().filter(|it| it.belongs_to(id)) {
                require!(!alloc.has_ended(), "{id} has ended, and still has a process");
                uses.iter().try_for_each(|used| self.check_usable(alloc, process, used))?;
            }
            let claimed = alloc.scope().claimed(&self.node().catalog);
            require!(
                !is_released(alloc) || claimed.is_empty(),
                "{id} is released with {claimed:?}"
            );
            self.check_mounts_resource(alloc, uses)?;
            self.check_failure(alloc, uses)?;
        }
        Ok(())
    }

    fn placed(&self) -> impl Iterator<Item = (&Allocation, &[Use])> {
        let slots = self.slots.iter().zip(&self.scenario.jobs);
        slots.filter_map(|(slot, (_, uses))| Some((slot.alloc.as_deref()?, &uses[..])))
    }

    pub fn is_running(&self, alloc: &Allocation) -> bool {
        self.driver.running().iter().any(|process| process.belongs_to(alloc.id()))
    }

    /// An allocation fails only for its task's exit, for an error on which CSI says to give up, or to
    /// break a ring of waits for a plugin's limit.
    fn check_failure(&self, alloc: &Allocation, uses: &[Use]) -> Verdict {
        let Some(why) = alloc.state().failure.clone() else { return Ok(()) };
        let plugin = |used: &Use| &self.scenario.plugins[self.scenario.volumes[used.volume].plugin];
        let may_deadlock = uses.iter().any(|used| plugin(used).features.max_volumes > 0)
            && self.placed().any(|(_, uses)| uses.len() > 1);
        let is_due = why.contains("failed: exit code")
            || (self.had_fatal_error && why.contains("injected"))
            || (may_deadlock && why.contains("wait for more"));
        require!(is_due, "{} fails for no good reason: {why}", alloc.id());
        Ok(())
    }

    pub fn check_clean(&self) -> Verdict {
        require!(!self.driver.has_runs(), "a run is left");
        let left: Vec<_> = self.models.iter().flat_map(Model::leftovers).collect();
        require!(left.is_empty(), "the plugin is left with {left:?}");
        for volume in self.node().catalog.list() {
            let unused = volume.claims.is_empty() && volume.nodes.is_empty();
            require!(unused && volume.usage.is_none(), "{} is left in use", volume.spec.id);
        }
        for process in &self.processes {
            let dir = process.candidate(&self.node().catalog).mount_dir().unwrap();
            let left = dir.read_dir().unwrap().next().map(|entry| entry.unwrap().file_name());
            require!(left.is_none(), "the directory {left:?} is left");
        }
        Ok(())
    }

    fn at_plugin(&self, disk: &Storage) -> &model::Volume {
        &self.models[disk.plugin].storage().volumes[&model::vendor_id(&disk.spec.id)]
    }

    /// What the plugin has, or may yet make, is never absent. What is present, it has and keeps.
    fn check_records(&self, disk: &Storage) -> Verdict {
        let (catalog, real, id) = (&self.node().catalog, self.at_plugin(disk), &disk.spec.id);
        let record = catalog.get(&disk.spec.key()).ok_or(format!("{id} is lost"))?;
        let pending = self.parked.iter().filter(|it| it.call.is_for(id) && it.outcome.is_none());
        let pending: Vec<_> = pending.map(|parked| &parked.call).collect();
        let agree = |what: &str, recorded: Presence, exists: bool, changing: bool| {
            let truth = if exists { Presence::Present } else { Presence::Absent };
            require!(
                recorded == Presence::Uncertain || recorded == truth && !changing,
                "{id}: its {what} is recorded as {recorded}, but is {truth} (changing: {changing})"
            );
            Ok(())
        };
        let changing = |kinds: [Kind; 2]| pending.iter().any(|call| kinds.contains(&call.kind));
        let (attachment, staging) =
            (record.attachment(&catalog.node), record.staging(&catalog.node));
        let attaching = changing([Kind::Attach, Kind::Detach]);
        agree("attachment", attachment, real.attachment.is_some(), attaching)?;
        agree("staging", staging, real.staging.is_some(), changing([Kind::Stage, Kind::Unstage]))?;

        let is_in = |target: &str, dir: &str| {
            Path::new(target).parent().is_some_and(|parent| parent.ends_with(dir))
        };
        for claim in &record.claims {
            let exists = real.publications.keys().any(|it| is_in(it, &claim.publish_dir));
            let changing = pending.iter().any(|it| is_in(&it.target_path, &claim.publish_dir));
            agree("publication", claim.publication, exists, changing)?;
        }
        let targets = pending.iter().map(|call| &call.target_path).filter(|it| !it.is_empty());
        for target in real.publications.keys().chain(targets) {
            let claimed = record.claims.iter().any(|claim| is_in(target, &claim.publish_dir));
            require!(claimed, "{id} has a publication that no claim accounts for");
        }
        Ok(())
    }

    /// Judged from the jobs, so that it shares nothing with the rules under test.
    fn check_access(&self, volume: usize) -> Verdict {
        let running = self.placed().filter(|(alloc, _)| self.is_running(alloc));
        let users: Vec<_> =
            running.flat_map(|(_, uses)| uses).filter(|it| it.volume == volume).collect();
        let writers = users.iter().filter(|it| !it.read_only).count();
        for user in &users {
            let allowed = match user.mode {
                AccessMode::SingleNodeReaderOnly | AccessMode::SingleNodeWriter => users.len() == 1,
                AccessMode::MultiNodeReaderOnly => writers == 0,
                AccessMode::MultiNodeSingleWriter => writers <= 1,
                AccessMode::MultiNodeMultiWriter => true,
            };
            let alike = users.iter().all(|other| other.block == user.block);
            require!(allowed && alike, "v{volume} is used against its modes: {users:?}");
        }
        Ok(())
    }

    fn check_usable(&self, alloc: &Allocation, process: &FakeProcess, used: &Use) -> Verdict {
        let (disk, id) = (&self.scenario.volumes[used.volume], alloc.id());
        let (real, features) = (self.at_plugin(disk), &self.models[disk.plugin].features);
        let lost = |what: &str| format!("{} is not {what} under running {id}", disk.spec.id);
        let found = self.node().catalog.publication(&disk.spec.key(), id);
        let (target, read_only) = found.map_err(|_| lost("recorded as published"))?;
        let published = real.publications.get(target.to_str().unwrap());
        let published = published.filter(|_| target.exists()).ok_or_else(|| lost("published"))?;
        let as_asked = [published.readonly, read_only] == [used.read_only; 2]
            && published.capabilities.iter().all(|it| it.block == used.block);
        require!(as_asked, "{}", lost("published as asked"));
        let is_mounted = process.mounts.iter().any(|it| it.source == target);
        require!(is_mounted, "{}", lost("mounted"));
        require!(real.staging.is_some() || !features.stage, "{}", lost("staged"));
        let attached = real.attachment.as_ref().is_some_and(|it| used.read_only || !it.readonly);
        require!(attached || !features.attach, "{}", lost("attached"));
        Ok(())
    }

    fn check_mounts_resource(&self, alloc: &Allocation, uses: &[Use]) -> Verdict {
        let (resources, id) = (alloc.scope().resources.snapshot(), alloc.id());
        let Some(entry) = resources.entries.get("csi/mounts") else {
            require!(!self.is_running(alloc), "{id} runs without csi/mounts");
            return Ok(());
        };
        require!(!is_released(alloc), "{id} is released, and still has csi/mounts");
        let mount = |used: &Use| {
            let volume = &self.scenario.volumes[used.volume].spec.id;
            let mount =
                json!({"volume": volume, "read_only": used.read_only, "block_device": used.block});
            (used.label.clone(), mount)
        };
        let found: Value = serde_json::from_slice(&entry.value.0).unwrap();
        let whole = Value::Object(uses.iter().map(mount).collect());
        require!(found == whole, "csi/mounts of {id} is {found}, not {whole}");
        Ok(())
    }
}

pub fn is_released(alloc: &Allocation) -> bool {
    alloc.state().phase == AllocPhase::Released
}
