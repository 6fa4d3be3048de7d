"""Safety: the guard state machine, state checks and the wiring test."""
