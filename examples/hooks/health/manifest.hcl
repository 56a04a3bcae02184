name    = "health"
version = "0.1.0"
summary = "Checks a task over HTTP on one of its allocation's ports"

block "health" { levels = ["task"] }
only_with = ["health"]

wants { own_ports = true }
