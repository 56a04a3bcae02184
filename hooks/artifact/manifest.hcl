name    = "artifact"
version = "0.1.0"
summary = "Downloads and unpacks a task's artifacts"

# After the hooks that set secrets, which a header may need, and before templates read the files.
order = 500

timeout = "30m"

# An xz or zstd archive may have a window of 128 MiB.
memory = "256MiB"

block "artifact" { levels = ["task"] }
only_with = ["artifact"]

wants {
  http           = ["*:*"]
  files          = "write"
  secret_env     = true
  unverified_tls = true
}
