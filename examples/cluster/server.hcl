# Loopback only, and no search for updates or for Consul.
bind_addr            = "127.0.0.1"
disable_update_check = true

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}

consul {
  auto_advertise   = false
  server_auto_join = false
}

server {
  enabled          = true
  bootstrap_expect = 1
}
