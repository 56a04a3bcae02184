//! The allocation that a case's calls share. It has directories and resources, but no processes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::Dir;
use piton_lifecycle::{Node, Placement, SharedGroup, env};
use piton_os::{Context, if_found};
use piton_parser::JobDraft;
use piton_parser::cases::{Case, Contents};
use piton_runtime::tape::wire::Wire;
use piton_runtime::{AllocScope, Commit, Resources, TaskScope};
use piton_spec::config::HostVolume;
use piton_spec::id::{HookName, TaskName};
use piton_spec::secret::Secret;
use piton_spec::variable::Variable;
use piton_state::data_dir::AllocDir;
use piton_state::report::Journal;
use serde_json::Value;

use super::staged::{StagedAllocation, StagedTask};
use crate::{AuthorError, Result};

pub struct Allocation {
    /// As it was submitted, before the allocation's names were expanded in it.
    pub draft: JobDraft,
    pub scope: Arc<AllocScope>,
    pub tasks: BTreeMap<TaskName, (Arc<TaskScope>, Arc<StagedTask>)>,
    pub staged: Arc<StagedAllocation>,
}

impl Allocation {
    pub async fn new(node: &Node, case: &Case, draft: JobDraft) -> Result<Self> {
        let (facts, config) = (&node.facts, &node.config.node);
        let job = draft.job.clone();
        let services = node.hooks.services();
        let mut dynamic = config.dynamic_ports.clone();
        let ports = job.groups.iter().flat_map(|group| &group.ports);
        let ports =
            ports.filter_map(|it| Some((it.label.clone(), it.fixed.or_else(|| dynamic.next())?)));
        let group = SharedGroup::of(&job, &job.groups[0]);
        let first = Placement::new(group.clone(), case.index, node.hooks.generation());
        let placement = Placement { ports: ports.collect(), ..first };
        let placement = placement.resolve(&group, facts, config).map_err(AuthorError::Invalid)?;

        let id = placement.id.clone();
        let root = node.data_dir.root().join(&*id);
        let volumes = placement.group().volumes.values().map(|it| {
            let path = root.join("volumes").join(&it.source);
            (it.source.clone(), HostVolume { path, read_only: false })
        });
        let staged = Arc::new(StagedAllocation {
            job: placement.job.clone(),
            placement: placement.facts(),
            volumes: volumes.collect(),
            condition: Default::default(),
            steps: Default::default(),
            env: placement.env(facts, config).map_err(AuthorError::Invalid)?,
        });
        let scope = Arc::new(AllocScope {
            job_document: Default::default(),
            id: id.clone(),
            index: placement.index,
            generation: placement.generation,
            dir: AllocDir::new(root.join("alloc")),
            facts: facts.clone(),
            resources: Resources::new(node.store.clone(), Some(id.clone()), None),
            wakes: services.wake_book.of_alloc(&id),
            tasks: Default::default(),
            journal: Journal::new(node.bus.clone(), job.header.key(), id, Vec::new()),
            live: staged.clone(),
            background: Default::default(),
            health_changes: Default::default(),
        });

        let tasks = scope.group().task_refs().map(|spec| {
            let base_env =
                env::of_task(staged.env.clone(), spec.group(), &spec, Some(&scope.dir), facts)?;
            let (name, staged) = (spec.name.clone(), Arc::<StagedTask>::default());
            let task = TaskScope::new(&scope, spec, base_env, &services.wake_book, staged.clone());
            Ok((name, (task, staged)))
        });
        let tasks = tasks.collect::<Result<_, String>>().map_err(AuthorError::Invalid)?;
        let allocation = Self { draft, scope, tasks, staged };
        allocation.seed_files(case)?;
        seed(&allocation.scope.resources, None, &case.resources).await?;
        for task in allocation.tasks.keys() {
            seed(&allocation.scope.resources, Some(task), &case.task_resources).await?;
        }
        seed(&services.node_resources, None, &case.node_resources).await?;
        for (path, items) in &case.variables {
            let items = items.iter().map(|(name, it)| (name.clone(), Secret::new(it))).collect();
            let variable =
                Variable { namespace: job.header.namespace.clone(), path: path.clone(), items };
            services.variables.change(variable, None).await.map_err(AuthorError::invalid)?;
        }
        Ok(allocation)
    }

    fn seed_files(&self, case: &Case) -> Result {
        // Plain directories, since the agent's tmpfs for secrets would need root.
        for (_, dir) in self.tasks.keys().flat_map(|task| self.roots(task)) {
            std::fs::create_dir_all(&dir).context(format_args!("create {dir:?}"))?;
        }
        for task in self.tasks.keys() {
            for (path, value) in case.files.iter().filter(|(_, value)| !value.is_null()) {
                let (root, file) = self.open_root(task, path)?;
                let bytes = bytes_of(value)?;
                let write = || {
                    file.parent().map(|dir| root.create_dir_all(dir)).transpose()?;
                    root.write(file, bytes)
                };
                write().context(format_args!("write {path:?}"))?;
            }
        }
        Ok(())
    }

    /// The directories that hooks can be granted, each after the name by which they know it.
    fn roots(&self, task: &TaskName) -> Vec<(PathBuf, PathBuf)> {
        let (dir, volumes) = (&self.scope.dir, &self.staged.volumes);
        let mut roots = vec![
            ("/alloc".into(), dir.shared()),
            ("/local".into(), dir.task(task).local()),
            ("/secrets".into(), dir.task(task).secrets()),
            ("/task".into(), dir.task(task).root().into()),
        ];
        roots.extend(self.scope.group().volumes.iter().filter_map(|(label, it)| {
            Some((Path::new("/volumes").join(label), volumes.get(&it.source)?.path.clone()))
        }));
        roots
    }

    /// The directory that a guest's path lies in, and the rest of the path.
    fn open_root<'a>(&self, task: &TaskName, path: &'a str) -> Result<(Dir, &'a Path)> {
        let within = |(guest, host)| Some((host, Path::new(path).strip_prefix(guest).ok()?));
        let (host, rest) = self.roots(task).into_iter().find_map(within).ok_or_else(|| {
            AuthorError::Invalid(format!(
                "hooks cannot reach {path:?}; use /local, /secrets, /alloc, or /volumes/LABEL for \
                 a volume of the job"
            ))
        })?;
        Ok((Dir::open_ambient_dir(host, cap_std::ambient_authority())?, rest))
    }

    pub fn read_file(&self, task: &TaskName, path: &str) -> Result<Option<Vec<u8>>> {
        let (root, file) = self.open_root(task, path)?;
        Ok(if_found(root.read(file)).context(format_args!("read {path:?}"))?)
    }

    /// A mount's source as a case writes it. A granted path stands for itself.
    pub fn guest_path(&self, task: &TaskName, source: &Path) -> PathBuf {
        let root = self.roots(task).into_iter().find(|(_, host)| host == source);
        root.map_or_else(|| source.into(), |(guest, _)| guest)
    }
}

async fn seed(resources: &Arc<Resources>, task: Option<&TaskName>, contents: &Contents) -> Result {
    for (key, value) in contents.iter().filter(|(_, value)| !value.is_null()) {
        let owner = key.split_once('/').and_then(|(hook, _)| HookName::new(hook).ok());
        let owner = owner.ok_or_else(|| {
            AuthorError::Invalid(format!("{key:?} is not a resource key; write HOOK/NAME"))
        })?;
        let change = (key.clone(), Some(bytes_of(value)?.into()));
        let commit = Commit { task: task.cloned(), ..Commit::new(owner, vec![change]) };
        resources.commit(commit).await.map_err(AuthorError::invalid)?;
    }
    Ok(())
}

fn bytes_of(value: &Value) -> Result<Vec<u8>> {
    Wire::from_json(value.clone()).map_err(AuthorError::Invalid)
}
