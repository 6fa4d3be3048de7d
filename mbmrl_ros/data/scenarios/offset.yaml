default_joint: bthigh
200: {$joint.offset: 0.25}
