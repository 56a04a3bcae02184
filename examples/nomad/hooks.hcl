# Gives a task's volumes to its user, before it starts.
hook "owner" {
  source = "builtin:volume-owner"
  grant { volumes = "write" }
}

# Runs in the task, before Nomad's kill signal reaches it.
hook "goodbye" {
  source = "builtin:pre-stop"
  select { job = "notes" }
  grant { exec = true }
  config = { command = ["sh", "-c", "echo pre-stop ran >> /data/notes"] }
}

hook "policy" {
  source = "builtin:policy"
  config = { users = { deny = ["root"] } }
}
