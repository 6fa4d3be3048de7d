400: {friction: 0.5}
