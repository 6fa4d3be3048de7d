<?xml version="1.0" encoding="UTF-8"?>
<root>
 <tabbed_widget parent="main_window" name="Main Window">
  <Tab tab_name="mbmrl" containers="1">
   <Container>
    <DockSplitter orientation="-" count="4" sizes="0.25;0.25;0.25;0.25">
     <DockArea name="reward">
      <plot mode="TimeSeries" style="Lines">
       <curve color="#1f77b4" name="/simulator/metrics/simulator/reward"/>
      </plot>
     </DockArea>
     <DockArea name="effectiveness">
      <plot mode="TimeSeries" style="Lines">
       <curve color="#1f77b4" name="/controller/metrics/controller/effectiveness/bthigh"/>
       <curve color="#ff7f0e" name="/controller/metrics/controller/effectiveness/bshin"/>
       <curve color="#2ca02c" name="/controller/metrics/controller/effectiveness/bfoot"/>
       <curve color="#d62728" name="/controller/metrics/controller/effectiveness/fthigh"/>
       <curve color="#9467bd" name="/controller/metrics/controller/effectiveness/fshin"/>
       <curve color="#8c564b" name="/controller/metrics/controller/effectiveness/ffoot"/>
      </plot>
     </DockArea>
     <DockArea name="prediction error">
      <plot mode="TimeSeries" style="Lines">
       <curve color="#1f77b4" name="/controller/metrics/controller/error_adapted"/>
       <curve color="#ff7f0e" name="/controller/metrics/controller/error_meta"/>
      </plot>
     </DockArea>
     <DockArea name="torque">
      <plot mode="TimeSeries" style="Lines">
       <curve color="#1f77b4" name="/joint_commands/bthigh/effort"/>
       <curve color="#ff7f0e" name="/joint_commands/bshin/effort"/>
       <curve color="#2ca02c" name="/joint_commands/bfoot/effort"/>
       <curve color="#d62728" name="/joint_commands/fthigh/effort"/>
       <curve color="#9467bd" name="/joint_commands/fshin/effort"/>
       <curve color="#8c564b" name="/joint_commands/ffoot/effort"/>
      </plot>
     </DockArea>
    </DockSplitter>
   </Container>
  </Tab>
  <currentTabIndex index="0"/>
 </tabbed_widget>
 <use_relative_time_offset enabled="1"/>
 <streaming_buffer_size value="20"/>
 <Plugins>
  <plugin ID="ROS2 Topic Subscriber">
   <use_header_stamp value="true"/>
   <discard_large_arrays value="true"/>
   <max_array_size value="100"/>
   <selected_topics value="/simulator/metrics;/controller/metrics;/joint_commands"/>
  </plugin>
 </Plugins>
 <previouslyLoaded_Streamer name="ROS2 Topic Subscriber"/>
</root>
