default_joint: bthigh
200: {$joint.backlash: 0.2}
