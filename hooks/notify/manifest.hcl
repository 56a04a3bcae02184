name    = "notify"
version = "0.1.0"
summary = "Posts starts, exits and failures to a webhook"

on_failure = "ignore"

wants { http = ["HOST:PORT"] }
