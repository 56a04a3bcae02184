name    = "secrets"
version = "0.1.0"
summary = "Fetches a task's secrets from Vault"

wants {
  http  = ["HOST:PORT"]
  env   = true
  files = "write"
}
