name    = "scratch"
version = "0.1.0"
summary = "Gives a task a volume that ends with its allocation"

# Before the csi hook claims the volume.
order   = 5
timeout = "5m"

block "scratch" { levels = ["task"] }
only_with = ["scratch"]

wants {
  patch_job      = ["group.*.volume.scratch-*", "group.*.task.*.volume_mount"]
  create_volumes = ["local"]
}
