name    = "dispatch"
version = "0.1.0"
summary = "Gives a dispatched job's payload to its tasks"

# Before the operator's hooks and templates, which may read the file.
order = 40

block "dispatch_payload" { levels = ["task"] }
only_with = ["dispatch_payload"]

wants {
  files = "write"
}
