name    = "network"
version = "0.1.0"
summary = "Gives groups and containers networks of their own, with CNI plugins"

# After the csi hook, so that an allocation holds no address while it waits for a volume.
order = 15

# Many allocations take turns at each plugin.
timeout = "30m"

block "network" { levels = ["group", "task"] }
only_with = ["network"]

wants {
  networks     = true
  patch_launch = ["hostname", "files"]
  env          = true
}
