id           = "db"
type         = "csi"
plugin_id    = "disks"
capacity_min = "1GB"
capacity_max = "1GiB"
snapshot_id  = "snap-1"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

mount_options {
  fs_type     = "ext4"
  mount_flags = ["noatime"]
}

secrets {
  key = "hunter2"
}

parameters {
  "csi.example/tier" = "${fast}", iops = 3000
}

topology_request {
  required {
    topology { segments { "zone" = "a" } }
    topology { segments { "zone" = "b" } }
  }
}
