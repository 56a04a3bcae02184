name    = "unpack"
version = "0.1.0"
summary = "Downloads an archive into a task's directory"

timeout = "10m"

block "unpack" { levels = ["task"] }
only_with = ["unpack"]

wants {
  http  = ["HOST:PORT"]
  files = "write"
}
