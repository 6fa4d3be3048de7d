200: {$joint.frozen: 1}
