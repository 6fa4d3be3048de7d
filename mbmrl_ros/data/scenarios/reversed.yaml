default_joint: bthigh
400: {$joint: -1}
