# This config uses the default of every setting (see docs/interface.md).
checkpoint: default
