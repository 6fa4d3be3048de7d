200: {$joint.fade: 3}
