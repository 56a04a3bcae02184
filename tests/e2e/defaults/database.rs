//! PostgreSQL as an `exec` task on a bundled volume.

use super::*;
use crate::harness::{needs_root, root_of_postgres, wait_until};

/// Starts a server that listens only on a socket, and then runs a script.
fn with_server(id: &str, volume: &str, script: &str) -> Job {
    let script = format!(
        "set -e; export PATH=$(echo /pg/lib/postgresql/*/bin | tr ' ' :):$PATH PGDATA=/{volume}/db
         export PGHOST=/local PGDATABASE=postgres LD_LIBRARY_PATH=$(echo /pg/lib/*-linux-* | tr ' ' :)
         [ -e $PGDATA ] || initdb --no-sync >&2; rm -f $PGDATA/postmaster.pid
         pg_ctl start -t 120 -o '-h \"\" -k /local -c jit=off -c max_wal_size=32MB' >&2; {script}"
    );
    let job = Job::batch(id, &script).volume(volume, SINGLE).in_task("resources { memory = 1024 }");
    job.in_group("volume \"pg\" { source = \"pg\" }").in_task(&Job::mount("pg"))
}

#[test]
fn snapshots_under_pgbench_restore_to_databases_whose_balances_agree() {
    let Some(root) = root_of_postgres().filter(|_| needs_root("PostgreSQL's own user")) else {
        return;
    };
    let config =
        format!("host_volume \"pg\" {{\npath = {:?}\nread_only = true\n}}", root.join("usr"));
    let sums = ["abalance", "bbalance", "tbalance", "delta"].into_iter();
    let sums = sums.zip(["accounts", "branches", "tellers", "history"]);
    let sums: Vec<_> = sums
        .map(|(column, table)| format!("(select sum({column}) from pgbench_{table})"))
        .collect();
    let check =
        format!("psql -AtF' ' -c 'select count(*), {} from pgbench_history'", sums.join(", "));

    for capacity in ["", "capacity_max = \"512MiB\""] {
        let agent = Agent::start(&config);
        create(&agent, "live", capacity).ok();
        let load = "pgbench -i >&2; (while sleep 0.3; do psql -qc checkpoint; done) & pgbench -c 4 -T 3600 -P 1 2>&1";
        let live = agent.run_job(&with_server("live", "live", load).hcl(), "running");
        let mut transactions = 0;
        for round in 0..3 {
            let reports = agent.logs(&live).matches("progress").count();
            wait_until(|| agent.logs(&live), |log| log.matches("progress").count() > reports + 1);
            let (name, copy) = (format!("s{round}"), format!("copy{round}"));
            let id = &agent.json(&["volume", "snapshot", "create", "live", &name])["ID"];
            create(&agent, &copy, &format!("{capacity}\nsnapshot_id = {id}")).ok();

            let shown = output(&agent, &with_server(&copy, &copy, &check));
            let numbers: Vec<i64> =
                shown.split_whitespace().map(|it| it.parse().unwrap()).collect();
            assert!(numbers[0] > transactions && numbers[1..] == [numbers[1]; 4], "{shown}");
            transactions = numbers[0];
        }
        assert_eq!(agent.wait_for_alloc("live", "running").pid(), live.pid());
        agent.assert_drains_clean();
    }
}
