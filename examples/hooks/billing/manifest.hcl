name    = "billing"
version = "0.1.0"
summary = "Posts what each run of a task has used"

wants { http = ["HOST:PORT"] }
