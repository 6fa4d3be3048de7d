0: {overturn: 1}
