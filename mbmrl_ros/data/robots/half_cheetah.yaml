name: half_cheetah
mjcf: gymnasium:half_cheetah.xml
dt: 0.01
base: [rootx, rootz, rooty]
base_height: 0.7
joints: {bthigh: 120, bshin: 90, bfoot: 60, fthigh: 120, fshin: 60, ffoot: 30}
feet: [bfoot, ffoot]
reward: {forward: 1, action: 0.05, alive: 0}
fall: {pitch: 1.0, height: 0, flip: 2.0}
reset: {position: 0.01, velocity: 0.1}
noise: {position: 0.001, velocity: 0.05, base_position: 0.003, base_velocity: 0.02}
variation:
  payload: [0, 5]
  friction: [0.5, 1.5]
  springs: [0.4, 1.5]
  dampers: [0.6, 1.6]
