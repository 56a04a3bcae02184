name    = "snapshot"
version = "0.1.0"
summary = "Snapshots a group's volumes before each new version of its job starts"

# Before the csi hook claims the volumes, and for as long as several slow snapshots may take.
order   = 5
timeout = "30m"

block "snapshot" { levels = ["group"] }
only_with = ["snapshot"]

wants { snapshots = true }
