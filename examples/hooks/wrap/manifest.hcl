name    = "wrap"
version = "0.1.0"
summary = "Starts each task under another program"

wants { patch_launch = ["argv", "rlimits.core"] }
