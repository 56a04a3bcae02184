name    = "pre-stop"
version = "0.1.0"
summary = "Runs a command or makes an HTTP call before a task's kill signal"

# A task may take long to drain.
timeout = "10m"

wants {
  exec = true
  http = ["HOST:PORT"]
}
