"""Thin ROS 2 wrappers around the other layers. No other subpackage imports rclpy."""
