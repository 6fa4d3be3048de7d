200: {$joint: 0}
350: {$joint: 1, $joint+2: 0}
500: {$joint: 0, $joint+2: 1}
650: {$joint: 1, $joint+2: 0}
