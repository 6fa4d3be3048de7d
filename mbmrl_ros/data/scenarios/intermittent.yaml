200: {$joint.intermittent: 0.5}
