name    = "csi"
version = "0.1.0"
summary = "Claims, attaches, stages and publishes an allocation's CSI volumes, and releases them"

order = 10
# Long enough for several CSI calls to run into their own timeouts.
timeout = "30m"

only_with = ["volume"]

wants { csi = true }
