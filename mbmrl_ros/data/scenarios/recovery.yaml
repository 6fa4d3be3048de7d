200: {$joint: 0}
500: {$joint: 1}
