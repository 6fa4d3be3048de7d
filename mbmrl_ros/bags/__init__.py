"""Reading and writing of rosbag2 files, without ROS."""
