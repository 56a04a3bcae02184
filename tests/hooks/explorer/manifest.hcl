name    = "explorer"
version = "1.2.3"
order   = 70

block "backup" { levels = ["job", "group", "task"] }
