400: {$joint: 0, $joint+2: 0.5, $joint+4: 0}
