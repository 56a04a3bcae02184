name    = "csi-credentials"
version = "0.1.0"
summary = "Fetches the secrets of each CSI call from Vault"

wants { http = ["HOST:PORT"] }
