# The paper's evaluation protocol.
400: {$joint: 0}
