name    = "flags"
version = "0.1.0"
summary = "Fetches a team's feature flags before each start of a task"

order = 70

wants {
  http      = ["config:url"]
  resources = ["catalog"]
}
