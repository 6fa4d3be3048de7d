default_joint: bthigh
200: {$joint.lock: 1}
