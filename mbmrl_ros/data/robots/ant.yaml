# The control period, the reward weights and the fall heights match Gymnasium's Ant.
name: ant
mjcf: gymnasium:ant.xml
dt: 0.05
feet: [left_ankle_geom, right_ankle_geom, third_ankle_geom, fourth_ankle_geom]
reward: {forward: 1, action: 0.5, alive: 1}
fall: {pitch: 1.2, height: 0.2, ceiling: 1.0}
reset: {position: 0.06, velocity: 0.1}
noise: {velocity: 0.05, base_position: 0.003}
