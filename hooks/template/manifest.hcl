name    = "template"
version = "0.1.0"
summary = "Renders a task's template blocks, and again when what they read changes"

# After the operator's hooks, so that a template can use what they wrote or set.
order = 1000

# A `change_script` runs within a call.
timeout = "10m"

block "template" { levels = ["task"] }
only_with = ["template"]

wants {
  files      = "write"
  env        = true
  secret_env = true
  override   = true
  signal     = true
  restart    = true
  exec       = true
  resources  = ["services", "network"]
  ask        = ["services", "vault"]
  variables  = ["nomad/jobs", "nomad/jobs/{job}", "nomad/jobs/{job}/{group}", "nomad/jobs/{job}/{group}/{task}"]
}
