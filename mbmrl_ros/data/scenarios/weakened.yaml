default_joint: bthigh
400: {$joint: 0.4}
