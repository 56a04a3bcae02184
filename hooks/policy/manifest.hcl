name    = "policy"
version = "0.1.0"
summary = "Refuses jobs by driver, user or mount"
