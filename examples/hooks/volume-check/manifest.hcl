name    = "volume-check"
version = "0.1.0"
summary = "Runs programs on a volume after it is staged, and before it is unstaged"

timeout = "10m"

wants { programs = { open = ["/PATH"], close = ["/PATH"] } }
