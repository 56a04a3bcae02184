tasks {
  allow_privileged = true
}

# A new disk belongs to root. This gives it to the user of the task that mounts it.
hook "volume-owner" {
  select { job = "db" }
  grant { volumes = "write" }
  config = { uid = 65534, gid = 65534 }
}
