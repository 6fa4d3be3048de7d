"""The Python API, whose public names `mbmrl_ros` re-exports."""
