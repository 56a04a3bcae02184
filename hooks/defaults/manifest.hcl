name    = "defaults"
version = "0.1.0"
summary = "Gives jobs the sidecars, resources, variables and rlimits that they lack"

wants {
  patch_job    = ["group.*.task.*"]
  patch_launch = ["rlimits"]
}
