#!/bin/bash
# Runs at each boot of the machine that scripts/test-systemd makes.
set -eE
trap 'echo "guest: failed at line $LINENO: $BASH_COMMAND"; piton alloc status; journalctl -u piton -n 40 | cat; poweroff -f' ERR
cd /var/checks
echo >>boots && sync
boot=$(wc -l <boots)
echo

ok() { echo "guest: $1"; }

eventually() {
  for _ in {1..120}; do "$@" && return; sleep 1; done
  false
}

# Runs the commands of a page of the manual.
follow() { sed -n '/^```sh$/,/^```$/{/^```/!p}' "docs/$1" | bash -e >out 2>&1 || { cat out && false; }; }
greets() { curl -sS http://127.0.0.1:8080 2>&1 | grep -q '^Welcome, visitor \([4-9]\|[1-9][0-9]\)'; }

# job ID TYPE SCRIPT [TASK LINES] [VOLUME]
job() {
  local request='' mount=''
  if [[ -n $5 ]]; then
    request=$'volume "v" {\ntype = "csi"\nsource = "'$5$'"\n'$access$'\n}'
    mount=$'volume_mount {\nvolume = "v"\ndestination = "/v"\n}'
  fi
  cat <<END
job "$1" {
  type = "$2"
  group "g" {
    restart { attempts = 0 }
    reschedule {
      attempts  = 0
      unlimited = false
    }
    $request
    task "t" {
      driver = "exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "$3"]
      }
      $4
      $mount
    }
  }
}
END
}

access=$'access_mode = "single-node-writer"\nattachment_mode = "file-system"'
volume() {
  printf 'type = "csi"\nid = "%s"\nplugin_id = "local"\ncapability {\n%s\n}\n' "$1" "$access" >volume.hcl
  piton volume create volume.hcl >/dev/null
}
data() { cat /var/lib/piton/csi-local/volumes/vol-"$1"-*/data/"$2"; }
log_is() { [[ $(data service log | xargs) == "$1" ]]; }
pid_of() { piton job status --json "$1" | grep -oP '"PID": \K[1-9]\d*'; }
cgroup_of() { echo "/sys/fs/cgroup$(cut -d: -f3 "/proc/$(pid_of "$1")/cgroup")"; }

limits() {
  job hog batch 'tail /dev/zero' 'resources { memory = 32 }' >job.hcl
  piton job run --wait job.hcl >out 2>&1 || true
  grep -q 'out of memory' out
  ok "a task is killed at its memory limit"

  job busy service 'while :; do :; done & while :; do :; done' $'resources {\ncores = 1\nmemory = 40\nmemory_max = 80\n}' >job.hcl
  piton job run job.hcl >/dev/null
  local dir
  dir=$(cgroup_of busy)
  [[ $(<"$dir/cpu.max") == '100000 100000' && $(<"$dir/pids.max") == 4096 ]]
  eventually grep -q '^nr_throttled [1-9]' "$dir/cpu.stat"
  ok "cores = 1 throttles two busy processes"
  [[ $(<"$dir/memory.max") == $((80 << 20)) ]]
  while [[ $dir != /sys/fs/cgroup ]]; do
    [[ $(<"$dir/memory.low") == $((40 << 20)) ]]
    dir=$(dirname "$dir")
  done
  ok "memory is protected up to the top"
  piton job stop busy >/dev/null
}

case $boot in
1)
  follow first-deployment.md
  grep -q 'Welcome, visitor 3' out
  ok "a first deployment works as its page says"
  limits
  systemctl daemon-reload
  volume service
  job service service "trap 'sleep 3; echo stopped >> /v/log; exit' INT; echo started >> /v/log; sleep 9999 & wait" \
    'kill_timeout = "1m"' service >job.hcl
  piton job run job.hcl >/dev/null
  ok "a task starts after an idle daemon-reload"
  pid=$(pid_of service)
  systemctl restart piton
  systemctl daemon-reload
  systemctl restart piton
  [[ $(pid_of service) == "$pid" && $(<"$(cgroup_of service)/memory.max") == $((300 << 20)) ]]
  [[ -e $(cgroup_of service)/cpu.weight ]]
  log_is started
  ok "restarts and a daemon-reload leave the task and its limits alone"
  ok "boot 1 passed"
  systemctl poweroff
  ;;
2)
  eventually log_is 'started stopped started'
  journalctl -b -1 -u piton >out
  grep -q 'Drained' out
  ok "the shutdown stopped the task in order and released its volume, and it runs again"
  eventually greets
  ok "the database has its data"
  sync
  volume batch
  job batch batch 'seq 100000 > /v/file' '' batch >job.hcl
  piton job run --wait job.hcl >/dev/null
  ok "boot 2 passed"
  ok "cut the power"
  sleep infinity
  ;;
3)
  [[ $(data batch file | wc -l) == 100000 ]]
  eventually log_is 'started stopped started started'
  piton job status batch >out
  grep -q complete out
  ok "after the power cut, a finished job's data is whole and the service runs again"
  eventually greets
  follow backups.md
  eventually greets
  ok "backups, restores and an upgrade work as their page says"
  ok "boot 3 passed"
  systemctl poweroff
  ;;
esac
