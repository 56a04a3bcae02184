gc { interval = "0s" }
