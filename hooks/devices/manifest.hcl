name    = "devices"
version = "0.1.0"
summary = "Gives each task free devices from a configured list"

# Before the csi hook, so that an allocation holds no volume while it waits for a device.
order = 8

block "device" { levels = ["resources"] }
only_with = ["device"]

wants {
  devices = ["/dev/PATH"]
  env     = true
}
