name    = "shards"
version = "0.1.0"
summary = "Divides the shards of a job's dataset among its allocations"

order = 70

wants {
  http      = ["config:url"]
  resources = ["catalog"]
}
