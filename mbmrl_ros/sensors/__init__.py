"""Sensor processing: state assembly, decimation, estimation and odometry."""
