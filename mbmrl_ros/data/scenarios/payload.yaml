400: {payload: 4}
