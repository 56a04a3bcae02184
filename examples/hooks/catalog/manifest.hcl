name    = "catalog"
version = "0.1.0"
summary = "Looks each job up in a service catalog, and shares its entry with other hooks"

order = 60

wants { http = ["config:url"] }
