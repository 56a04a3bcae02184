name    = "registry"
version = "0.1.0"
summary = "Lists each running task in an outside registry"

wants { http = ["HOST:PORT"] }
