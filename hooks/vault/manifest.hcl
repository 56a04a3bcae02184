name    = "vault"
version = "0.1.0"
summary = "Gives each task with a vault block a token, and reads its templates' secrets"

# Before the operator's hooks, artifacts and templates, which may use the token.
order = 50

timeout = "2m"

block "vault" { levels = ["job", "group", "task"] }
only_with = ["vault"]

wants {
  http    = ["config:address"]
  files   = "write"
  env     = true
  signal  = true
  restart = true
}
